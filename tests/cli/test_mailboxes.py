"""Archives as mail programs write them, through the real commands."""

import base64
import plistlib
import unicodedata

import pytest

from filterd.api import Filter
from filterd.mail.junk_names import is_junk_name
from filterd.mail.mailbox import Reader, one_message
from tests.support.mail import HAM, SPAM, made_up, mbox, message, write_mbox

THREE = [made_up("ham", 1), made_up("spam", 2), message("Hello\nFrom here on, all is well")]
SEPARATOR = b"From sam@example.org Mon Jan  4 10:00:00 2027\r\n"
OLDER = b"From - Mon Jan 04 2027 10:00:01\r\n"
STATUS = b"X-Mozilla-Status: 0001\r\n"


def read(path):
    def unexpected(text):
        raise AssertionError(text)

    return [bytes(found.data) for found in Reader(unexpected, unexpected).read(str(path))]


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def emlx(data, flags=1):
    return b"%-10d\n%b%b" % (len(data), data, plistlib.dumps({"flags": flags}))


@pytest.mark.parametrize(
    "labels",
    [
        "Spam",
        "Opened,Trash",
        "Bin,Unread",
        "Papierkorb,Wichtig",
        "=?UTF-8?Q?Ge=C3=B6ffnet,Papierkorb,Kategorie:_Werbung?=",
        "=?UTF-8?Q?Cat=C3=A9gorie_:_Promotions,Cor?=\n =?UTF-8?Q?beille,Non_lus?=",
        f"=?UTF-8?B?{base64.b64encode('Непрочитанные,Спам'.encode()).decode()}?=",
        "未読,迷惑メール",
        'Important,"Bills, paid",\n Spam',
        "[Imap]/Trash",
    ],
)
def test_gmails_spam_and_trash_in_any_language_are_not_ham(site, folder, labels):
    others = ("Posteingang", "=?UTF-8?Q?Bo=C3=AEte_de_r=C3=A9ception?=", '"Eggs,Spam,Ham",Spam law')
    ham = [made_up("ham", n, f"X-Gmail-Labels: {x}\n") for n, x in enumerate(others)]
    ham.append(message("Mine says:\nX-Gmail-Labels: Spam"))
    junk = made_up("spam", 1, f"X-GM-THRID: 17\nX-Gmail-Labels: {labels}\n")
    done = site.attempt("train", "--ham", write(folder / "takeout", mbox([junk, *ham])))
    assert (done.status, site.lessons()) == (0, {"ham": 4, "spam": 0})
    assert "left out 1 message that Gmail" in done.err


JUNK_NAMES = [
    *("Corbeille", "Papierkorb", "Junk E-mail", "Junk-E-Mail", "Courrier indésirable", "Корзина"),
    *(
        "Gel&APY-schte Elemente",
        "&BCEEPwQwBDw-",
        "&j,dg0TDhMPww6w-",
        "&AMk-l&AOk-ments supprim&AOk-s",
    ),
    *("INBOX.Papelera", "[Gmail].Spam", "Trash-1", "Deleted Messages (Work).mbox", "Cestino.sbd"),
    *("ÇÖP KUTUSU", unicodedata.normalize("NFD", "Indésirables.mbox")),
]


def test_junk_folders_in_any_language_are_not_ham(site, folder):
    others = ["Posteingang", "R&D", "&AA-", "Spam law", "All mail Including Spam and Trash.mbox"]
    (folder / "mail").mkdir()
    for number, name in enumerate(others):
        write_mbox(folder / "mail" / name, "ham", [number])
    for number, name in enumerate(JUNK_NAMES):
        write(folder / "mail" / name / ("1.eml" * (number % 2)), made_up("spam", number))
    done = site.attempt("train", "--ham", folder / "mail")
    assert (done.status, site.lessons()) == (0, {"ham": len(others), "spam": 0})
    assert done.err.count("left out of the ham") == len(JUNK_NAMES)
    assert not any(map(is_junk_name, ["", ".", "INBOX", "INBOX.", "[Gmail]", "spam.eml"]))


@pytest.mark.parametrize(
    "top",
    [
        b">" + OLDER + STATUS,
        b">" + OLDER + b">>" + OLDER + STATUS,
        STATUS + b">" + OLDER,
    ],
    ids=["first", "twice", "later"],
)
def test_thunderbirds_extra_from_line_is_dropped(folder, top):
    expected = [STATUS + data for data in THREE]
    deleted = SEPARATOR + top.replace(b"0001", b"0009") + SPAM
    quoted = [data.replace(b"\nFrom here", b"\n>From here") for data in THREE]
    box = write(folder / "box", b"".join(SEPARATOR + top + data for data in quoted) + deleted)
    assert read(box) == expected
    assert one_message(top + HAM) == one_message(SEPARATOR + top + HAM) == STATUS + HAM


def test_an_extra_from_line_that_is_not_quoted(trained, folder):
    box = write(folder / "box", b"".join(SEPARATOR + OLDER + data for data in THREE))
    assert [row["indicator"] for row in trained.json("score", box)] == [
        trained.score(data)["indicator"] for data in THREE
    ]


def test_apple_mails_own_folders_and_its_exports(site, folder):
    account = folder / "V10/ACCOUNT"
    data = account / "INBOX.mbox/STORE/Data"
    write(data / "Messages/1.emlx", emlx(THREE[0]))
    write(data / "Messages/2.partial.emlx", emlx(THREE[1], flags=1 << 24 | 1 << 25))
    write(data / "Messages/2.2.emlxpart", b"AAAA")
    write(data / "Messages/3.emlx", emlx(SPAM, flags=3))  # deleted
    junk = write(data / "Messages/4.emlx", emlx(SPAM, flags=1 << 24))
    write(data / "Attachments/2/2/forwarded.eml", made_up("spam", 5))
    write(account / "INBOX.mbox/Info.plist", plistlib.dumps({}))
    write(account / "Junk.mbox/STORE/Data/1/Messages/1005.emlx", emlx(made_up("spam", 6)))
    write(folder / "V10/MailData/Envelope Index", b"SQLite format 3\0")
    assert read(folder / "V10") == [*THREE[:2], SPAM, made_up("spam", 6)]

    write(folder / "Export.mbox/mbox", mbox(THREE[2:]))
    write(folder / "Export.mbox/table_of_contents", b"\0\x0d\xbb\xa0")
    done = site.attempt("train", "--ham", folder / "V10", folder / "Export.mbox")
    assert (done.status, site.lessons()) == (0, {"ham": 3, "spam": 0})
    assert "left out 1 message that Gmail or Apple Mail marks" in done.err
    assert "learned as ham" in site.run("train", "--ham", junk)
    assert "already known" in site.run("train", "--ham", "-", stdin=THREE[0])


def test_an_emlx_file_whose_line_ends_were_changed():
    assert one_message(emlx(HAM.replace(b"\r\n", b"\n")).replace(b"\n", b"\r\n")) == HAM


@pytest.mark.parametrize(
    "content",
    [
        b"Dear Kim,\n\nhere are my notes.\n",
        b"Note: buy milk\n",
        b'{"from":"a@example.org"}',
        b"BEGIN:VCARD\nFN:Kim\nEND:VCARD\n",
        b"%PDF-1.4\n",
        b"My export\n\n" + mbox(THREE),
        SEPARATOR + b"\r\nNo header here\r\n",
    ],
)
def test_a_file_with_no_header_is_named_and_not_learned(site, folder, content):
    write(folder / "mail/good", HAM)
    path = write(folder / "mail/other", content)
    for given in (path, path.parent):
        done = site.attempt("train", "--ham", given)
        assert done.status == 1
        assert f"{path}: not mail, since it starts with no header" in done.err
    assert site.lessons() == {"ham": 1, "spam": 0}


def test_bare_text_can_still_be_passed_on_purpose(site, folder):
    assert site.attempt("train", "--spam", "-", stdin=b"Free cash").err == ""
    with Filter(site.state) as spam_filter:
        assert spam_filter.train(ham=["See you at two", "12\nMonkeys"]) == 2
    path = write(folder / "text", b"Free cash")
    assert site.json("score", path)[0]["indicator"] == site.score(b"Free cash")["indicator"]
    assert "Forgot 1 of 1" in site.run("forget", path)
    done = site.attempt("train", "--index", write(folder / "index", b"spam text\n"))
    assert f"{path}: starts with no header" in done.err
    assert site.lessons() == {"ham": 2, "spam": 1}


def test_an_import_needs_some_words(site):
    table = ("import", "-", "--label", "spam", "--messages", 100)
    for command, content in (
        (table, b'term,occurrence\n,0.42\n" ",0.2\n'),
        (table[:2], b".MSG_COUNT 5 5\n"),
    ):
        done = site.attempt(*command, stdin=content)
        assert (done.status, "no words" in done.err) == (65, True)
    # Tables that a text-mining program writes can have an empty term among the others.
    assert "Imported" in site.run(*table, stdin=b"term,occurrence\n,0.42\ncash,0.2\n")


def test_the_first_line_of_bare_text_is_not_taken_for_a_field(trained):
    (explained,) = trained.json("explain", "-", stdin=b"URGENT: claim your cash prize\n")
    assert ("text", "prize") in [(clue["place"], clue["text"]) for clue in explained["evidence"]]
