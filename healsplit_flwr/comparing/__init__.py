"""What a site gains by joining: the run's model beside the best that the site could train alone."""
