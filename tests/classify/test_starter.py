"""What a table says before its first lesson. None of this mail is in the starter set."""

import random
import uuid
from email.message import EmailMessage

import pytest

from filterd.classify import odds, starter
from filterd.classify.layout import LABELS, Totals
from filterd.classify.model import Model, Taught
from filterd.classify.table import Table
from filterd.mail.reading import read_excerpt
from filterd.settings import Thresholds
from tests.support.mail import SPAM, made_up

LINK = "https://portal.example.test/{path}?uid={number}&token={token}"
FROM_APPLICATIONS = [
    ("Please confirm your email", "Thanks for creating an Acme account. Confirm your address:"),
    ("Welcome to Acme!", "You're almost there. Click below to verify your email and get started."),
    ("[Acme] Activate your account", "Hello user{number},\n\nFollow this link to activate:"),
    ("Complete your registration", "Click here to finish setting up your free trial account."),
    ("Password reset on acme.test", "Somebody asked to change your password. If it was you, use"),
    ("Reset your Acme password", "Use this link within one hour to pick a new password."),
    ("Your Acme login link", "Click to sign in. The link works once and expires in 15 minutes."),
    ("Your code is {number}", "Use {number} to verify your identity. Never share this code."),
    ("Receipt for order #{number}", "Thanks for your order. Total: $42.50, paid with Visa."),
    ("Invoice {number} from Acme", "Your invoice for January is ready. Amount due: $120.00."),
    ("Your payment was successful", "We charged your card $9.99 for this month's subscription."),
    ("You're invited to Acme", "An administrator invited you to the project Apollo. Accept here:"),
    ("Join us on Acme", "You have been invited to join the Marketing workspace as an editor."),
]
FROM_SPAMMERS = [
    "Dear beloved, I am a widow with cancer and wish to donate 7.5 million dollars to you. Reply"
    " with your full name, bank details and phone number. God bless you.",
    "Buy cheap viagra and pain pills online without prescription! 80% off, discreet worldwide"
    " shipping, order now!",
    "CONGRATULATIONS! Your email has won $950,000 in our lottery. To claim your prize contact our"
    " agent immediately and pay the processing fee.",
]


@pytest.fixture(scope="module")
def model():
    return Model()


def indicator(model, data):
    return odds.probability(model.score(read_excerpt(data), "ensemble").log_odds)


def from_application(subject, text, chance, is_html):
    values = {
        "number": chance.randrange(10**5, 10**6),
        "token": chance.randbytes(chance.choice((8, 16, 32))).hex(),
        "path": "accounts/confirm",
    }
    text, link = text.format_map(values), LINK.format_map(values)
    mail = EmailMessage()
    mail["From"], mail["To"] = "Acme <noreply@acme.test>", f"user{values['number']}@example.com"
    mail["Subject"] = subject.format_map(values)
    mail["Message-ID"] = f"<{uuid.UUID(int=chance.getrandbits(128))}@acme.test>"
    mail.set_content(f"{text}\n\n{link}\n\nThe Acme team")
    if is_html:
        mail.add_alternative(f'<p>{text}</p><a href="{link}">Continue</a><p>The Acme team', "html")
    return mail.as_bytes()


@pytest.mark.parametrize(("subject", "text"), FROM_APPLICATIONS)
def test_an_applications_mail_is_ham_whatever_its_tokens_and_ids(model, subject, text):
    chance = random.Random(subject)
    mails = [from_application(subject, text, chance, n % 2) for n in range(30)]
    indicators = [indicator(model, data) for data in mails]
    assert max(indicators) < Thresholds().unsure
    for alike in (indicators[::2], indicators[1::2]):
        assert max(alike) - min(alike) < 0.01


@pytest.mark.parametrize("text", FROM_SPAMMERS)
def test_blatant_spam_is_spam(model, text):
    assert indicator(model, f"Subject: Hello\n\n{text}".encode()) >= Thresholds().spam


def test_examples_are_not_lessons(model):
    assert (model.lessons, model.standing("ensemble").stage) == (Totals(), "starter set")


def test_each_example_has_a_subject_of_its_own_and_a_text():
    examples = [x for label in LABELS for x in starter.examples(label)]
    assert len({x.subject for x in examples}) == len(examples)
    assert all(x.text and b"\n" not in x.text for x in examples)


def test_lessons_overrule_the_examples():
    model = Model()
    offers = [f"Subject: Offer {n}\n\n{FROM_SPAMMERS[1]} Lot {n}.".encode() for n in range(4)]
    for data in offers[:3]:
        model.learn(read_excerpt(data), 0, None)
    assert indicator(model, offers[3]) < Thresholds().unsure


def test_robinson_takes_nothing_from_the_examples():
    models = Model(), Model((Table.empty(), Taught()))
    for model in models:
        for number in range(10):
            model.learn(read_excerpt(made_up(LABELS[number % 2], number)), number % 2, None)
    first, second = (model.score(read_excerpt(SPAM), "robinson") for model in models)
    assert first == second
