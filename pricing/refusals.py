"""How providers and their clients name 400, 401, 403, 404 and 429, for which nothing is billed."""

import re

REFUSAL = re.compile(
    r"(http_?)?(40[0134]|429)|(bad_?request|invalid_?request|invalid_?argument|authentication|unauthenticated"
    r"|unauthorized|forbidden|permission_?denied|access_?denied|(resource|model)?_?not_?found|throttling"
    r"|rate_?limit(ed|_?exceeded)?|too_?many_?requests|resource_?exhausted|context_?(length|window)_?exceeded"
    r")(_?error|exception)?|validationexception|permission_error|insufficient_quota|invalid_api_key",
    re.IGNORECASE,
)
