"""The values of the options that both a job and the service check."""

HOST_CONVOLUTIONS = "host-convolutions"
POLICIES = ("fast", "all", HOST_CONVOLUTIONS)
SEMANTICS = ("tensorflow", "xla")


PLAIN, COMPILED, _ = ROUTES = ("plain", "compiled", HOST_CONVOLUTIONS)
"""What a job times against each other."""
CALL_WAYS = ("artifact", "launch", "uncompiled", "pending", "fallback", "disabled", "traced")
"""How a job counts its calls."""

PRIORITY_KEY = "x-graphkiln-priority"
"""The header in which a call says whether anyone is held up until its work is done."""
FOREGROUND, BACKGROUND = "foreground", "background"
