r"""What the scrubber looks for, as RE2 patterns over UTF-8 bytes. The one group is what gets replaced.

Together the patterns are also the filter that clears whole columns, so each is as narrow as it can be
without its check. `\b` would count `_` as a letter and miss `user_13812345678`, hence `_START` and `_END`.
"""

from collections.abc import Callable
from typing import NamedTuple

from hushtrace.privacy import checks


class Rule(NamedTuple):
    name: str
    pattern: str
    check: Callable[[checks.Found], bool] | None = None
    overlaps: bool = False
    """A match that fails its check may hide another that starts within it. For short patterns only."""


_START, _END = "(?:^|[^0-9A-Za-z])", "(?:$|[^0-9A-Za-z])"


def _number(name: str, body: str, check: Callable[[checks.Found], bool], lead: str = _START) -> Rule:
    return Rule(name, f"{lead}({body}){_END}", check, overlaps=True)


def _after(words: str, chinese: str) -> str:
    return rf"(?:(?:{_START}(?i:{words})|{chinese})[^\d]{{0,32}}?)"


SECRET_NAME = (
    r"(?:(?i:pass(?:wor[dt]|wd|phrase|code)|contraseña|pwd|[_.-]pass|secret|token|credentials?|authorization|cookies?"
    r"|(?:api|access|secret|private|signing|encryption|account|subscription|license|master|auth|hushtrace)"
    r"[_. -]?keys?|connection[_. -]?string|cvv|cvc)|密码|密碼|口令|密钥|秘钥|令牌)"
    r"(?i:[_. -]?(?:value|hash|header|string|text|base|base64|b64|confirm|confirmation|\d))?"
)
"""How the name of a credential ends, in a text or as an attribute's key."""
SECRET_KEY = rf"(?:{SECRET_NAME}|(?i:(?:^|[_. -])(?:pass|pin|otp|auth|jwt|bearer|dsn|secrets|passwords)))$"
PERSONAL_KEY = (
    r"(?i)(?:phone|mobile|fax|(?:^|[_. -])tel|ssn|card|passport)(?:[_. -]?n(?:umber|um|o))?$"
    "|电话|手机|证号|卡号"
)

_IS = rf"""{SECRET_NAME}[\\"'\]]*[ \t]*(?:=>|:=|[:=]|是|为)[ \t]*"""
# Bytes E3 and EF begin Chinese punctuation.
_BARE = r"""[^\s"'\\=:{\xe3\xef][^\s"\xe3\xef]*"""
_QUOTED = r"""("(?:[^"\\]|\\.)+"|'(?:[^'\\]|\\.)+')"""
_IN_QUERY = r"""[^\s"'&#\xe3\xef]+"""
_TOKEN = r"[\w.~+/=-]"
_LETTER = r"[\xc3-\xd3][\x80-\xbf]"
_HAN = r"(?:[\xe4-\xe9][\x80-\xbf]{2})"
_OCTET = r"(?:25[0-5]|2[0-4]\d|[01]?\d?\d)"
_HEX = "[0-9A-Fa-f]"
_EXTENSION = r"(?: ?(?:x|ext\.? ?)\d{1,5})?"
_PHONE = rf"\+?\(?\d(?:[ .()-]{{0,2}}\d){{6,14}}{_EXTENSION}"
_PHONE_WORD = _after(
    r"(?:tele|cell)?phone|t(?:e|é)l(?:e|é)(?:fo+n|phone)|t(?:e|é)l\b|mobile|m(?:o|ó)vil|cell\b|cell?ular"
    r"|fax|whatsapp|msisdn|desk:",
    r"电话|電話|手机|手機|致电|拨打|座机|联系方式|携帯|전화|휴대폰|(?:Т|т)ел(?:ефон|\.)",
)

_KEYS = (
    r"(?:sk|pk|rk)[-_](?:live|test|proj|ant|or|lf|svcacct|admin)[-_][\w-]{8,}",  # OpenAI, Anthropic, Stripe
    r"(?:AKIA|ASIA|ABIA|ACCA)[0-9A-Z]{16,}|(?:ABSK|bedrock-api-key-)[\w+/=]{20,}",  # AWS
    r"AIza[\w-]{30,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}|1//0[\w-]{30,}",  # Google
    r"LTAI[0-9A-Za-z]{12,}|AKID[0-9A-Za-z]{13,}|AKLT[\w-]{20,}",  # Alibaba, Tencent, Volcengine
    r"[\w.~-]{3}\dQ~[\w.~-]{30,}|[0-9A-Za-z]+JQQJ9[0-9A-Za-z]{20,}",  # Azure
    r"gh[pousr]_\w{20,}|github_pat_\w{20,}|gl(?:pat|dt|rt|ptt|cbt|oas)-[\w.-]{16,}|AT(?:BB|[AC]TT)[\w=-]{20,}",
    r"xox[a-z]-[\w-]{10,}|xapp-\d-[\w-]{10,}|hooks\.slack\.com/[\w/]{20,}|SG\.[\w-]{16,}\.[\w-]{16,}",
    r"(?:hf|gsk|r8|npm|whsec|do[opr]_v1|shp(?:at|ss|ca)|sbp|lin_api|ntn|fw)_[0-9A-Za-z]{20,}",
    r"(?:xai|pplx|csk|tvly|tvly-dev)-[0-9A-Za-z]{20,}|(?:nvapi-|pypi-Ag|tgp_v1_|pcsk_|lsv2_|dckr_pat_)[\w-]{20,}",
    r"dapi[0-9a-f]{32,}|hv[sb]\.[\w-]{20,}|[0-9a-f]{32}\.[0-9A-Za-z]{16}\b",  # Databricks, Vault, Zhipu
    r"htk_t:\w{20,}",  # One tenant's HUSHTRACE_KEY
)
_ISSUED = (
    r"4\d{12}(?:\d{3}){0,2}|(?:5\d|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(?:35|6\d)\d{14}|62\d{15,17}"
    r"|(?:2131|1800)\d{11}"
)
_IBAN_LENGTHS = {
    15: "NO",
    16: "BE",
    18: "DK|FI|FO|GL|NL|SD",
    19: "MK|SI",
    20: "AT|BA|EE|KZ|LT|LU|MN|XK",
    21: "CH|HR|LI|LV",
    22: "BG|BH|CR|DE|GB|GE|IE|ME|RS|VA",
    23: "AE|GI|IL|IQ|OM|TL",
    24: "AD|CZ|ES|MD|PK|RO|SA|SE|SK|TN|VG",
    25: "LY|PT|ST",
    26: "IS|TR",
    27: "FR|GR|IT|MC|MR|SM",
    28: "AL|AZ|BY|CY|DO|GT|HU|LB|PL|SV",
    29: "BR|EG|PS|QA|UA",
    30: "JO|KW|MU",
    31: "MT|SC",
    32: "LC",
    33: "RU",
}


def _iban(length: int, countries: str) -> str:
    """In small letters, `de` or `be` may as well begin a hex id, so only digits may follow them."""
    codes = countries.split("|")
    hexes = [code.lower() for code in codes if max(code) <= "F"]
    others = [code.lower() for code in codes if max(code) > "F"]
    forms = [(codes, "[0-9A-Z]"), (others, "[0-9a-z]"), (hexes, r"\d")]
    return "|".join(rf"(?:{'|'.join(c)})\d\d(?:[ -]?{rest}){{{length - 4}}}" for c, rest in forms if c)


_IBAN = "|".join(_iban(*entry) for entry in _IBAN_LENGTHS.items())

RULES = (
    Rule("private_key", r"(-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?s:.*?)(?:-----END [A-Z0-9 ]*-----|\z))"),
    Rule("jwt", r"(eyJ[\w-]{6,}\.[\w-]*\.[\w.-]*)"),
    Rule("api_key", f"{_START}({'|'.join(_KEYS)})"),
    Rule("api_key", rf"{_START}(sk[-_][\w-]{{16,}})", checks.random_looking),
    Rule("authorization", rf"{_START}(?i:bearer)[ \t]+({_TOKEN}{{8,}})", checks.bearer_token),
    Rule("authorization", rf"{_START}(?i:basic) ([0-9A-Za-z+/]{{8,}}=*)", checks.basic_credentials),
    Rule("authorization", r"""(?i:authorization|cookie)[\\"']*[ \t]*[:=][ \t]*([^\s"'\\][^\r\n]*)"""),
    # A password may hold a bare slash; a port, which is followed by one, is digits alone.
    Rule("password", r"""://[^\s/:"]*:(\d*[^\d\s/"][^\s"]*|\d+)@"""),
    Rule("password", r"""(?:\s-u|\s--user)[ =]["']?[^\s:]+:([^\s"']+)"""),
    Rule("password", rf"""--{SECRET_NAME} +("[^"]+"|'[^']+'|[^\s-]\S*)"""),
    Rule("secret", rf'{_IS}"((?:[^"\\]|\\.)+)', checks.assigned),
    Rule("secret", rf"{_IS}b?'((?:[^'\\]|\\.)+)", checks.assigned),
    Rule("secret", rf"""{_IS}\[\s*(["'][^\]]*)"""),
    Rule(
        "secret",
        rf"""(?:^|[^\w?&.-])[\w.-]*{SECRET_NAME}[ \t]*(?:=>|:=|[:=])[ \t]*({_BARE})""",
        checks.assigned,
    ),
    Rule("secret", rf"""{_IS}([^\s"'\\=:{{\[,&\x80-\xff][^\s"',&}}\x80-\xff]*)""", checks.assigned),
    Rule("secret", rf"[?&](?:[\w.-]*{SECRET_NAME}|(?i:key|sig|auth|[\w-]*signature))=({_IN_QUERY})"),
    Rule("secret", rf"""\(b?["'][\w.-]*{SECRET_NAME}["'], ?b?{_QUOTED}\)"""),
    Rule("secret", rf"""{SECRET_NAME}["'],\s*["'](?i:value)["']: ?{_QUOTED}"""),
    Rule("password", r"""\bmysql\w*(?: \S+){0,8}? -p("[^"]+"|'[^']+'|\S+)"""),
    Rule("secret", rf"{SECRET_NAME}>([^<]+)</"),
    Rule("secret", r"(?i:pass(?:word|phrase|code)|api key) (?:is|was):? +(\S+)", checks.not_a_word),
    Rule(
        "email",
        rf"((?:(?:\w|{_LETTER})(?:[\w.+'-]|{_LETTER})*|{_HAN}{{1,4}})@(?:(?:[\w-]|{_LETTER})+\.)+[A-Za-z]{{2,}})",
    ),
    Rule("email", rf"((?:[\w.+-]+|{_HAN}{{1,4}})@(?:(?:[\w-]|{_HAN})+\.)+(?:[A-Za-z]{{2,}}|{_HAN}{{2}}))"),
    _number("iban", _IBAN, checks.iban),
    _number(
        "resident_id",
        r"[1-8]\d{5}[ -]?(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d[ -]?\d{3}[\dXx]",
        checks.resident_id,
    ),
    _number("card", _ISSUED, checks.card),
    _number("card", r"(?:5[06-8]\d\d|6[37]\d\d|0604)\d{8}", checks.short_card),
    _number("card", r"[2-6]\d{3}(?:(?:[ .-]\d{4}){3}|[ .-]\d{6}[ .-]\d{4,5})", checks.card),
    _number("card", r"[3-6]\d{3}(?:[ -]\d{4}){2,3}[ -]\d{1,3}", checks.card),
    _number(
        "card",
        r"\d{12,19}|\d{4}(?:[ -]\d{4}){2,3}",
        checks.named_card,
        _after(r"(?:credit|debit)?card|cc\b|visa|amex|maestro", "卡"),
    ),
    _number("ssn", r"\d{3}-\d\d-\d{4}|\d{3} \d\d \d{4}", checks.whole_number),
    _number(
        "ssn", r"\d{3}[ .]?\d\d[ .]?\d{4}", checks.whole_number, _after("ssn|social.security", "社会安全号")
    ),
    Rule("ip", rf"{_START}((?:{_OCTET}\.){{3}}{_OCTET}){_END}", checks.ipv4, overlaps=True),
    _number(
        "ip",
        rf"(?:{_HEX}{{1,4}}:){{7}}{_HEX}{{1,4}}|{_HEX}{{3,4}}(?::{_HEX}{{1,4}}){{0,6}}:(?::{_HEX}{{1,4}}){{1,6}}",
        checks.ipv6,
    ),
    _number("phone", r"(?:(?:\+|00)?86[ -]?)?1[3-9]\d[ -]?\d{4}[ -]?\d{4}", checks.whole_number),
    _number("phone", r"00[1-9]\d{0,2}(?:[ .-]\d{2,4}){3,5}", checks.whole_number),
    _number("phone", rf"\+[1-9](?:[ .()-]{{0,2}}\d){{7,14}}{_EXTENSION}", checks.phone),
    _number("phone", rf"(?:(?:00)?1[ .-])?\d{{3}}[ .-]\d{{3}}[ .-]\d{{4}}{_EXTENSION}", checks.phone),
    _number("phone", rf"\(\d{{2,4}}\) ?\d{{3,5}}[ .-]\d{{3,4}}{_EXTENSION}", checks.phone),
    _number(
        "phone", r"0[1-9](?:[ .-]?\d){0,3}[ .-]\d(?:[ .-]?\d){5,9}", checks.national_phone, r"(?:^|[^\w-])"
    ),
    _number("phone", rf"{_PHONE}|0\d{{2,4}} ?/ ?\d(?:[ -]?\d){{4,8}}", checks.phone, _PHONE_WORD),
    _number("phone", r"(?:8 ?)?\(\d{3}\) ?\d{3}-\d\d-\d\d", checks.phone),
    _number(
        "phone",
        _PHONE,
        checks.phone,
        r"\b(?i:(?:call|ring|dial|text|reach|contact|answer|message|sms)[a-z]*"
        r"(?: [a-z]+){0,2} (?:at|on|to|me|us)(?: (?:my|our) [a-z]+)?|my number(?: is)?):? ",
    ),
    Rule("phone", rf"{_START}({_PHONE})[ (-]{{1,2}}(?i:office|fax|mobile|cell|home)\b", checks.phone),
)
"""Where two match the same text, the earlier names the marker."""
