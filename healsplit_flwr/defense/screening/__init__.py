"""AuditContext corrupt samples aside."""
