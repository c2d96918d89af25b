"""Messages that are crafted to be slow to read. Each function takes about the size in bytes."""

HTML = "Content-Type: text/html\n\n"
MULTIPART = "Content-Type: multipart/mixed; boundary=b\n\n"
BASE64 = "Content-Transfer-Encoding: base64\n\n"


def repeated(start, unit, end=""):
    """In `unit`, `{}` is a number that counts up."""

    def make(size):
        count = 1 + size // len(unit.replace("{}", "12345").encode(errors="surrogateescape"))
        units = (
            (unit.replace("{}", str(n)) for n in range(count)) if "{}" in unit else [unit * count]
        )
        return "".join([start, *units, end]).encode(errors="surrogateescape")

    return make


def in_parts(header, content=""):
    return repeated(MULTIPART, f"--b\n{header}\n\n{content}\n")


CRAFTED = {
    "combining marks": repeated("Content-Type: text/plain; charset=utf-8\n\n", "\u0f73"),
    "parts of combining marks": in_parts(
        "Content-Type: text/plain; charset=utf-8", "\u0f73" * 8000
    ),
    "characters that expand": repeated("\n", "\u3316\ufdfa"),
    "every character": lambda size: "".join(
        chr(0x10000 + n % 0x10000) for n in range(size // 4)
    ).encode(),
    "invisible characters": repeated("\n", "a\xad"),
    "look-alikes": repeated("\n", "aо "),
    "direction overrides": repeated("\n", "\u202ea\u202c"),
    "gaps": repeated("\n", "{}" + "\n" * 25),
    "quoted From lines": repeated("\n", ">", "From "),
    "flowed lines": repeated("Content-Type: text/plain; format=flowed\n\n", " \n\n"),
    "links": repeated("\n", "http://a/%2F{} www."),
    "parts of links": in_parts("", "http://{}/%2F " * 200),
    "padded base64": repeated(BASE64, "QQ="),
    "base64 with words": repeated(BASE64, "a b\n"),
    "soft breaks": repeated("Content-Transfer-Encoding: quoted-printable\n\n", "= \n"),
    "header fields": repeated("", "a{}:\n"),
    "folded lines": repeated("Subject: a\n", " \n"),
    "hops": repeated("", "Received: from 127.0.0.1 with lmtp by 127.0.0.1\n"),
    "encoded words": repeated("Subject:", " =?a{}?q?=ff?="),
    "subject tags": repeated("Subject: spam", "*[ "),
    "blank parts": repeated(MULTIPART, "--b\n"),
    "small parts": in_parts("", "x"),
    "HTML parts": in_parts("Content-Type: text/html", "<b style=top:{}px>x"),
    "parts of unknown charset": in_parts("", "\udce4\udcf6{}"),
    "parts with many fields": in_parts("a:\n" * 9999 + "a:"),
    "parts with semicolons": in_parts(f'Content-Type: a/b; name"{";" * 1900}'),
    "parts with parameters": in_parts(f"Content-Type: a/b{';a=' * 5000}"),
    "parts with comments": in_parts(f"Content-Type: a/b{'()' * 5000}"),
    "parts with encoded names": in_parts(f"Content-Type: a/b; name={'=?a?q?b?=' * 100}"),
    "nested multiparts": repeated("", "Content-Type: multipart/alternative; boundary={}\n\n--{}\n"),
    "nested messages": repeated("", "Content-Type: message/rfc822\n\n"),
    "dash lines": repeated(MULTIPART, "--\n"),
    "invitation": repeated("Content-Type: text/calendar\n\n", "url:\n \n"),
    "invitation parameters": repeated("Content-Type: text/calendar\n\nattach", ';"'),
    "angle brackets": repeated(HTML, "<"),
    "tags": repeated(HTML, "<b>x"),
    "attributes": repeated(f"{HTML}<a", " a{}", ">"),
    "body attributes": repeated(HTML, "<body a{}>"),
    "comments": repeated(HTML, "a<!>"),
    "conditional comments": repeated(HTML, "<!--[if x]><a>b-->"),
    "doctypes": repeated(HTML + " " * 999, "<!doctype>"),
    "entities": repeated(HTML, "&a{}&lt"),
    "texts with entities": repeated(HTML, "<p>" + "&a{}x&b{}y&c{}" * 3),
    "reopened formatting": repeated(f"{HTML}<p>{'<b class=a>' * 99}", "<p>x"),
    "a long reopened attribute": repeated(
        f"{HTML}<p><a style='{'&lt;' * 9999}' href={'&' * 3999}>", "<p>x"
    ),
    "stray end tags": repeated(HTML + "<x><div>" + "<span>" * 390, "</x>"),
    "misnested formatting": repeated(HTML, "<b><div><i></b>"),
    "tables": repeated(HTML, "<table><td><a>"),
    "raw text that never ends": repeated(HTML + "<svg><p>", "<xmp/>"),
    "inline styles": repeated(HTML, "<p style='margin:1px 2px 3px {}px'>x"),
    "dense styles": repeated(HTML, f"<p style='background:{'a,' * 500}{{}}'>x"),
    "colours": repeated(HTML, "<p style=color:hsl({},1%,1%)><font color=x{}>"),
    "declarations": repeated(f"{HTML}<p style='", "aaaaa{};", "'>"),
    "rules": repeated(f"{HTML}<style>", "a>b.c{}{top:0}"),
    "at-rules": repeated(f"{HTML}<style>", "@a;"),
    "dense selectors": repeated(f"{HTML}<style>", "a," * 400 + "b{}{top:0}"),
    "costly selectors": repeated(
        f"{HTML}<style>{'x b b b b b~b~b{top:0}' * 50}</style>", "<b>x<b></b>"
    ),
    "many classes": repeated(f"{HTML}<style>.a{{top:0}}</style>", f"<p class='{'b ' * 200}'>"),
}
