"""Regular expressions for parameters and directories whose names mark a value as sensitive.

The patterns use Polars' syntax and match percent-decoded text. A parameter's pattern matches
`name=` or `"name":`, so it also finds a parameter of a URL or JSON object inside another value.
"""

_NAME_END = r'(?:=|":)'
_SEPARATORS = r"[\[\]()_.+ -]*"


def build_name_pattern(
    *, substrings: str = "$^", words: str = "$^", parts: str = "$^", names: str = "$^"
) -> str:
    """Return a case-insensitive pattern from alternations.

    `substrings` match anywhere in a name. `words` match its last word, apart from indexes and
    `parts`: `key` matches `api_key`, `user[key]` and `key_2`, but not `monkey`. `names` match only
    the whole name.
    """
    return (
        rf'(?i:(?:(?:{substrings})[^=&?#;/"]*'
        rf"|(?:^|[^a-z0-9])(?:{words})(?:{_SEPARATORS}(?:[0-9]i?|{parts}))*[\[\])]*"
        rf'|(?:^|[?&#;/",])(?:{names})){_NAME_END})'
    )


_PASSWORD_SUBSTRINGS = (
    "pass(?:w|phrase|code)|pwd|(?:user|new|old)pass|kennwort|contrase[nñ]|mot.?de.?passe"
    "|wachtwoord|l[oö]senord|salasana|adgangskode|passord|jelsz[oó]|пароль|密码|密碼|パスワード"
    "|비밀번호"
)
_PASSWORD_WORDS = "pass|ps?w|mdp|senha|clave|has[lł]o|heslo|[sş]ifre|parol[ae]?|mima"

SECRET_PARAMETER = build_name_pattern(
    substrings=(
        "token|secret|sess(?:ion|id|key)|signature|credential|nonce|csrf|xsrf|hmac|verifier|oobcode"
        f"|(?:client|remote|user)ip|{_PASSWORD_SUBSTRINGS}"
    ),
    words=(
        "(?:api|access|auth|private|secure|license|reset|activation)?_?key|auth|authorization|sess"
        "|(?:osc)?sid|zenid|sig|otp|jwt|ticket|saml(?:request|response)|user_?name|login|ip|pin"
        f"|ip_?addr(?:ess)?|benutzername|usuario|{_PASSWORD_WORDS}"
    ),
    names="code|user|(?:auth|access|reset|verification|confirmation|otp|invite|user)_?code",
)
"""A parameter whose value is always hashed."""

CLIENT_FIELD = build_name_pattern(
    substrings="cookie|authori[sz]ation|authenticat|forwarded.?for|remote.?(?:host|user)|client.?cert",
    words=(
        "(?:user|visitor|client|anonymous|distinct|device|pseudo)_?id|uid(?:_got|_set)?|user|visitor"
        "|forwarded|xff|client|remote|client_?host|dns|ident|logname|s_dn(?:_cn)?|key_?id|principal"
    ),
)
"""A logged field, in snake case, that identifies or authenticates a client."""

_OWNER_PREFIX = (
    "(?:(?:bill(?:ing|_?to)?|ship(?:ping|_?to)?|delivery|mailing|home|work|contact|customer|user"
    f"|guest|member|patient|recipient|sender|your|my|txt){_SEPARATORS})"
)
_DATE_PARTS = "day|month|year|date|dd?|mm?|y|yy|yyyy"
_ADDRESS_PARTS = "city|town|suburb|county|state|province|region|company|apartment|apt|house"
_NUMBER_PARTS = "number|num|no|nr|area|prefix|ext|code|part|home|work|mobile"
_PERSON_NAME_SUBSTRINGS = (
    "(?:first|last|middle|given|family|maiden)[_ +-]?name|surname|forename|vorname|nachname"
    "|pr[eé]nom|apellido|cognome|sobrenome|voornaam|achternaam|nazwisko|efternamn|фамилия|姓名|氏名"
)
_BIRTH_DATE_SUBSTRINGS = (
    "birth[_ +-]?(?:da|year|month)|of[_ +-]?birth|geburts|naissance|nacimiento|nascita|nascimento"
    "|geboorte|urodzenia|рождения|生日|出生|生年月日|생년월일"
)
_CONTACT_SUBSTRINGS = (
    "e-?mail|courriel|correo|почта|邮箱|メール|이메일|phone[_-]?n|mobile[_-]?(?:n[ou]|phone)"
    "|t[eé]l[eé](?:ph|f)oo?n|телефон|电话|手机|電話|전화|street[_-]?addr|address[_-]?line"
    "|anschrift|hausnummer|direcci[oó]n|indirizzo|endere[cç]o|адрес|地址|住所|주소"
)
_ACCOUNT_SUBSTRINGS = (
    "card[_-]?(?:n[ou]|holder|exp|cv)|credit[_-]?card|cc[_-]?(?:num|exp)|kartennummer|kreditkarte"
    "|kontonummer|(?:account|routing|passport)[_-]?num|social[_-]?security|codice[_-]?fiscale"
)

PERSONAL_PARAMETER = build_name_pattern(
    substrings=(
        f"{_PASSWORD_SUBSTRINGS}|{_PERSON_NAME_SUBSTRINGS}|{_BIRTH_DATE_SUBSTRINGS}"
        f"|{_CONTACT_SUBSTRINGS}|{_ACCOUNT_SUBSTRINGS}"
    ),
    words=(
        f"{_PASSWORD_WORDS}|{_OWNER_PREFIX}(?:name|{_ADDRESS_PARTS})"
        "|(?:full|real)[_-]?name|[fl]name|imi[eę]|имя"
        f"|{_OWNER_PREFIX}?(?:dob|bday|birth|mail|(?:cell)?phone|tel|msisdn|address|street)"
        "|addr|adresse?|adres|stra(?:ss|ß)e|straat|rue|calle|rua|ulica|celular|cellulare"
        "|cv[vc]|iban|ssn|cpf|dni|pesel"
    ),
    parts=f"{_DATE_PARTS}|{_ADDRESS_PARTS}|{_NUMBER_PARTS}|line|street|first|last|confirm",
)
"""A form field. Its value is hashed unless it is a flag such as `1` or `true`."""

NUMERIC_PARAMETER = (
    build_name_pattern(
        substrings="zip[_-]?code|post(?:al)?[_-]?code|(?:code|c[oó]digo)[_-]?postal|postleitzahl",
        words=(
            f"{_OWNER_PREFIX}?(?:zip|postal|mobile?|cell|fax|card)|handy|portable|m[oó]vil|whatsapp|born"
            "|plz|cep|carte|tarjeta|lat|long?|lng|latitude?|longitude?"
        ),
        parts=_NUMBER_PARTS,
    )
    + "[^&=0-9]*[0-9]"
)
"""A parameter that is personal only with a digit in its value: `mobile=0170…`, not `mobile=ios`."""

SHORT_NUMBER_PARAMETER = (
    build_name_pattern(
        substrings=f"{_BIRTH_DATE_SUBSTRINGS}|(?:house|street){_SEPARATORS}n(?:[or]|um)|hausnummer",
        words=f"{_OWNER_PREFIX}?(?:dob|bday|birth|born)",
        parts=_DATE_PARTS,
    )
    + "[0-9]"
)
"""A part of a birth date or a house number, which is personal although it resembles a flag."""

ROUTING_NAME = (
    r"(?i)^(?:amp;)?(?:utm_.*|p|page|paged|pid|id|cat|category|tag|title|view|action|do|mod|module"
    r"|option|task|controller|route|step|tab|type|format|lang|locale|sort|ver|v"
    r"|(?:page|post|article|product|item|cat|category|topic|form)(?:_?id)?)$"
)
"""The name of a parameter that selects a page or tags a campaign, and is not typed into a form."""

TOKEN_DIRECTORY = (
    r"(?i:(?:[a-z]+[_-]){0,2}"
    r"(?:reset|passw|recover|forgot|verif|confirm|activat|invit|unsubscri|magic|token|unlock)"
    r"[a-z0-9_.-]*)"
)
"""A path segment that precedes the token in a link sent by e-mail."""

# The other directories mark only a value of one shape, so that `/phone/pixel-9` stays readable.
_DATE = (
    r"(?:(?:19|20)[0-9]{2}[._-]?[01][0-9][._-]?[0-3][0-9]"
    r"|[0-3][0-9][._-][0-3][0-9][._-](?:19|20)[0-9]{2})"
)
LABELLED_SEGMENT = (
    r"(?i:/(?:(?:sms|tel|(?:tele)?phones?|call|dial|fax|whatsapp|msisdn)/(?:[0-9][ +.-]?){9,15}"
    r"|(?:reset|verify|confirm|activate|unsubscribe|otp)/(?:[0-9]{6,}|(?-i:[a-z]{24,}))"
    r"|(?:patients?|customers?|members?|users?|people|persons?|students?|employees?|dob|birthdate)"
    rf"/(?:[^/]*[^/a-z0-9])?{_DATE}"
    r")(?:$|[/?#;&.]))"
)
"""A directory and its next segment: a phone number, a one-time code or a birth date."""
