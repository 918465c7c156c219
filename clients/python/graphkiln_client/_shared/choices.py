"""The values of the options that both a job and the service check."""

POLICIES = ("fast", "all")
SEMANTICS = ("tensorflow", "xla")
