"""The templates. Every value is escaped."""

import time

import jinja2

from filterd.mail.legible import legible
from filterd.mail.text import printable
from filterd.web.notices import counted
from filterd.web.sanitizer import may_open

templates = jinja2.Environment(
    loader=jinja2.PackageLoader("filterd.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters |= {
    "printable": printable,
    "legible": legible,
    "counted": counted,
    "clock": lambda seconds: time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds)),
    "figure": lambda value: f"{value:.4f}",
    "thousands": lambda value: f"{value:,}",
}
templates.tests["openable"] = may_open
