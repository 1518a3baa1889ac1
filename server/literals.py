"""SQL as the audit log may keep it. It works on text, since a broken query is audited too."""

import re

_QUOTED = re.compile(
    r"""(['"`])(?:\\.|\1\1|(?!\1).)*+\1?"""
    r"|‘[^’]*+’?|“[^”]*+”?"
    r"|(?<![\w$])(\$\w*+\$).*?(?:\2|\Z)"
    r"|(?:--|//|#)[^\n]*"
    r"|/\*",
    re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")


def without_literals(sql: str) -> str:
    """Put `?` for each string, quoted name, heredoc and comment, closed or not: any could name a person."""
    kept, position = [], 0
    while found := _QUOTED.search(sql, position):
        kept.append(sql[position : found.start()])
        position = _comment_end(sql, found.start()) if found[0] == "/*" else found.end()
    return "?".join([*kept, sql[position:]])


def _comment_end(sql: str, start: int) -> int:
    """ClickHouse's block comments nest."""
    depth = 0
    for edge in _COMMENT_EDGE.finditer(sql, start):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return len(sql)
