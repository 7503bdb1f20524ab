from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Tensor(_message.Message):
    __slots__ = ("type", "shape", "data")
    class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        TYPE_UNSPECIFIED: _ClassVar[Tensor.Type]
        FLOAT32: _ClassVar[Tensor.Type]
        INT64: _ClassVar[Tensor.Type]
        BFLOAT16: _ClassVar[Tensor.Type]
        SCALED_INT8: _ClassVar[Tensor.Type]
    TYPE_UNSPECIFIED: Tensor.Type
    FLOAT32: Tensor.Type
    INT64: Tensor.Type
    BFLOAT16: Tensor.Type
    SCALED_INT8: Tensor.Type
    TYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    type: Tensor.Type
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    def __init__(self, type: _Optional[_Union[Tensor.Type, str]] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("smashed", "labels", "keys", "offer", "validation", "sketches", "holds", "copies", "sums")
    class SumsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Tensor
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...
    SMASHED_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FIELD_NUMBER: _ClassVar[int]
    SKETCHES_FIELD_NUMBER: _ClassVar[int]
    HOLDS_FIELD_NUMBER: _ClassVar[int]
    COPIES_FIELD_NUMBER: _ClassVar[int]
    SUMS_FIELD_NUMBER: _ClassVar[int]
    smashed: Tensor
    labels: Tensor
    keys: Tensor
    offer: Offer
    validation: int
    sketches: Tensor
    holds: int
    copies: Tensor
    sums: _containers.MessageMap[str, Tensor]
    def __init__(self, smashed: _Optional[_Union[Tensor, _Mapping]] = ..., labels: _Optional[_Union[Tensor, _Mapping]] = ..., keys: _Optional[_Union[Tensor, _Mapping]] = ..., offer: _Optional[_Union[Offer, _Mapping]] = ..., validation: _Optional[int] = ..., sketches: _Optional[_Union[Tensor, _Mapping]] = ..., holds: _Optional[int] = ..., copies: _Optional[_Union[Tensor, _Mapping]] = ..., sums: _Optional[_Mapping[str, Tensor]] = ...) -> None: ...

class Offer(_message.Message):
    __slots__ = ("digest", "samples", "draws", "seed")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    DRAWS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    digest: bytes
    samples: int
    draws: int
    seed: int
    def __init__(self, digest: _Optional[bytes] = ..., samples: _Optional[int] = ..., draws: _Optional[int] = ..., seed: _Optional[int] = ...) -> None: ...

class Gradient(_message.Message):
    __slots__ = ("gradient", "unchanged", "wanted", "findings", "request")
    GRADIENT_FIELD_NUMBER: _ClassVar[int]
    UNCHANGED_FIELD_NUMBER: _ClassVar[int]
    WANTED_FIELD_NUMBER: _ClassVar[int]
    FINDINGS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    gradient: Tensor
    unchanged: bool
    wanted: _containers.RepeatedScalarFieldContainer[int]
    findings: Findings
    request: bytes
    def __init__(self, gradient: _Optional[_Union[Tensor, _Mapping]] = ..., unchanged: _Optional[bool] = ..., wanted: _Optional[_Iterable[int]] = ..., findings: _Optional[_Union[Findings, _Mapping]] = ..., request: _Optional[bytes] = ...) -> None: ...

class RunSpec(_message.Message):
    __slots__ = ("settings_json", "task_json")
    SETTINGS_JSON_FIELD_NUMBER: _ClassVar[int]
    TASK_JSON_FIELD_NUMBER: _ClassVar[int]
    settings_json: str
    task_json: str
    def __init__(self, settings_json: _Optional[str] = ..., task_json: _Optional[str] = ...) -> None: ...

class Name(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("name", "data")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    name: str
    data: bytes
    def __init__(self, name: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class RoundSpec(_message.Message):
    __slots__ = ("round", "clients", "proximal_mu", "record", "evaluate", "repair", "mode", "learning_rate", "audit", "findings")
    class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STREAMING: _ClassVar[RoundSpec.Mode]
        DEPOSITS: _ClassVar[RoundSpec.Mode]
        SUMS: _ClassVar[RoundSpec.Mode]
    STREAMING: RoundSpec.Mode
    DEPOSITS: RoundSpec.Mode
    SUMS: RoundSpec.Mode
    ROUND_FIELD_NUMBER: _ClassVar[int]
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    PROXIMAL_MU_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    EVALUATE_FIELD_NUMBER: _ClassVar[int]
    REPAIR_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    AUDIT_FIELD_NUMBER: _ClassVar[int]
    FINDINGS_FIELD_NUMBER: _ClassVar[int]
    round: int
    clients: _containers.RepeatedScalarFieldContainer[str]
    proximal_mu: float
    record: bool
    evaluate: bool
    repair: bool
    mode: RoundSpec.Mode
    learning_rate: float
    audit: bool
    findings: bool
    def __init__(self, round: _Optional[int] = ..., clients: _Optional[_Iterable[str]] = ..., proximal_mu: _Optional[float] = ..., record: _Optional[bool] = ..., evaluate: _Optional[bool] = ..., repair: _Optional[bool] = ..., mode: _Optional[_Union[RoundSpec.Mode, str]] = ..., learning_rate: _Optional[float] = ..., audit: _Optional[bool] = ..., findings: _Optional[bool] = ...) -> None: ...

class Tokens(_message.Message):
    __slots__ = ("tokens",)
    class TokensEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    tokens: _containers.ScalarMap[str, str]
    def __init__(self, tokens: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Tally(_message.Message):
    __slots__ = ("failure", "samples", "steps", "loss", "confusion", "bytes", "seconds", "validation_confusion")
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    CONFUSION_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_CONFUSION_FIELD_NUMBER: _ClassVar[int]
    failure: str
    samples: int
    steps: int
    loss: float
    confusion: Tensor
    bytes: int
    seconds: float
    validation_confusion: Tensor
    def __init__(self, failure: _Optional[str] = ..., samples: _Optional[int] = ..., steps: _Optional[int] = ..., loss: _Optional[float] = ..., confusion: _Optional[_Union[Tensor, _Mapping]] = ..., bytes: _Optional[int] = ..., seconds: _Optional[float] = ..., validation_confusion: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class Tallies(_message.Message):
    __slots__ = ("tallies",)
    class TalliesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Tally
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Tally, _Mapping]] = ...) -> None: ...
    TALLIES_FIELD_NUMBER: _ClassVar[int]
    tallies: _containers.MessageMap[str, Tally]
    def __init__(self, tallies: _Optional[_Mapping[str, Tally]] = ...) -> None: ...

class AverageRequest(_message.Message):
    __slots__ = ("clients", "refit", "solve")
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    REFIT_FIELD_NUMBER: _ClassVar[int]
    SOLVE_FIELD_NUMBER: _ClassVar[int]
    clients: _containers.RepeatedScalarFieldContainer[str]
    refit: bool
    solve: bool
    def __init__(self, clients: _Optional[_Iterable[str]] = ..., refit: _Optional[bool] = ..., solve: _Optional[bool] = ...) -> None: ...

class HealRequest(_message.Message):
    __slots__ = ("clients", "substitute")
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    SUBSTITUTE_FIELD_NUMBER: _ClassVar[int]
    clients: _containers.RepeatedScalarFieldContainer[str]
    substitute: bool
    def __init__(self, clients: _Optional[_Iterable[str]] = ..., substitute: _Optional[bool] = ...) -> None: ...

class Verdict(_message.Message):
    __slots__ = ("outcome", "reason", "flagged", "allowance", "relabeled")
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    FLAGGED_FIELD_NUMBER: _ClassVar[int]
    ALLOWANCE_FIELD_NUMBER: _ClassVar[int]
    RELABELED_FIELD_NUMBER: _ClassVar[int]
    outcome: str
    reason: str
    flagged: _containers.RepeatedScalarFieldContainer[int]
    allowance: float
    relabeled: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, outcome: _Optional[str] = ..., reason: _Optional[str] = ..., flagged: _Optional[_Iterable[int]] = ..., allowance: _Optional[float] = ..., relabeled: _Optional[_Iterable[int]] = ...) -> None: ...

class Camp(_message.Message):
    __slots__ = ("clients",)
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    clients: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, clients: _Optional[_Iterable[str]] = ...) -> None: ...

class HealReport(_message.Message):
    __slots__ = ("verdicts", "metrics", "networks_changed", "samples_by_class", "flagged_by_class", "camps")
    class VerdictsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Verdict
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Verdict, _Mapping]] = ...) -> None: ...
    class MetricsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    VERDICTS_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    NETWORKS_CHANGED_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_BY_CLASS_FIELD_NUMBER: _ClassVar[int]
    FLAGGED_BY_CLASS_FIELD_NUMBER: _ClassVar[int]
    CAMPS_FIELD_NUMBER: _ClassVar[int]
    verdicts: _containers.MessageMap[str, Verdict]
    metrics: _containers.ScalarMap[str, float]
    networks_changed: bool
    samples_by_class: _containers.RepeatedScalarFieldContainer[int]
    flagged_by_class: _containers.RepeatedScalarFieldContainer[int]
    camps: _containers.RepeatedCompositeFieldContainer[Camp]
    def __init__(self, verdicts: _Optional[_Mapping[str, Verdict]] = ..., metrics: _Optional[_Mapping[str, float]] = ..., networks_changed: _Optional[bool] = ..., samples_by_class: _Optional[_Iterable[int]] = ..., flagged_by_class: _Optional[_Iterable[int]] = ..., camps: _Optional[_Iterable[_Union[Camp, _Mapping]]] = ...) -> None: ...

class AuditRequest(_message.Message):
    __slots__ = ("clients", "withhold_labels")
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    WITHHOLD_LABELS_FIELD_NUMBER: _ClassVar[int]
    clients: _containers.RepeatedScalarFieldContainer[str]
    withhold_labels: bool
    def __init__(self, clients: _Optional[_Iterable[str]] = ..., withhold_labels: _Optional[bool] = ...) -> None: ...

class AuditReport(_message.Message):
    __slots__ = ("sites", "synonyms", "shortfalls")
    class Counts(_message.Message):
        __slots__ = ("samples", "issues", "wrong_labels")
        SAMPLES_FIELD_NUMBER: _ClassVar[int]
        ISSUES_FIELD_NUMBER: _ClassVar[int]
        WRONG_LABELS_FIELD_NUMBER: _ClassVar[int]
        samples: int
        issues: _containers.RepeatedScalarFieldContainer[int]
        wrong_labels: _containers.RepeatedScalarFieldContainer[float]
        def __init__(self, samples: _Optional[int] = ..., issues: _Optional[_Iterable[int]] = ..., wrong_labels: _Optional[_Iterable[float]] = ...) -> None: ...
    class Shortfall(_message.Message):
        __slots__ = ("site", "label", "reported", "expected", "samples")
        SITE_FIELD_NUMBER: _ClassVar[int]
        LABEL_FIELD_NUMBER: _ClassVar[int]
        REPORTED_FIELD_NUMBER: _ClassVar[int]
        EXPECTED_FIELD_NUMBER: _ClassVar[int]
        SAMPLES_FIELD_NUMBER: _ClassVar[int]
        site: str
        label: int
        reported: int
        expected: float
        samples: int
        def __init__(self, site: _Optional[str] = ..., label: _Optional[int] = ..., reported: _Optional[int] = ..., expected: _Optional[float] = ..., samples: _Optional[int] = ...) -> None: ...
    class SitesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: AuditReport.Counts
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[AuditReport.Counts, _Mapping]] = ...) -> None: ...
    SITES_FIELD_NUMBER: _ClassVar[int]
    SYNONYMS_FIELD_NUMBER: _ClassVar[int]
    SHORTFALLS_FIELD_NUMBER: _ClassVar[int]
    sites: _containers.MessageMap[str, AuditReport.Counts]
    synonyms: _containers.RepeatedScalarFieldContainer[int]
    shortfalls: _containers.RepeatedCompositeFieldContainer[AuditReport.Shortfall]
    def __init__(self, sites: _Optional[_Mapping[str, AuditReport.Counts]] = ..., synonyms: _Optional[_Iterable[int]] = ..., shortfalls: _Optional[_Iterable[_Union[AuditReport.Shortfall, _Mapping]]] = ...) -> None: ...

class Findings(_message.Message):
    __slots__ = ("rows", "issues", "suggested", "scores", "labels")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    ISSUES_FIELD_NUMBER: _ClassVar[int]
    SUGGESTED_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    rows: _containers.RepeatedScalarFieldContainer[int]
    issues: _containers.RepeatedScalarFieldContainer[int]
    suggested: _containers.RepeatedScalarFieldContainer[int]
    scores: _containers.RepeatedScalarFieldContainer[float]
    labels: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, rows: _Optional[_Iterable[int]] = ..., issues: _Optional[_Iterable[int]] = ..., suggested: _Optional[_Iterable[int]] = ..., scores: _Optional[_Iterable[float]] = ..., labels: _Optional[_Iterable[int]] = ...) -> None: ...
