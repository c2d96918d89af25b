"""The templates. Every value is escaped."""

import time

import jinja2

from filterd.mail.text import printable

templates = jinja2.Environment(
    loader=jinja2.PackageLoader("filterd.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters |= {
    "printable": printable,
    "clock": lambda seconds: time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds)),
    "figure": lambda value: f"{value:.4f}",
    "thousands": lambda value: f"{value:,}",
}
