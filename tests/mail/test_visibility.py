"""What HTML shows. tests/integration compares many more pages with Chromium."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from filterd.mail.budget import Budget
from filterd.mail.html.page import read_page

# In each page, SHOWN can be seen and HIDDEN cannot.
PAGES = [
    "<p style='display:none!important;display:block'>HIDDEN</p>SHOWN",
    "<p style='display:none;display:nonsense'>HIDDEN</p><p style='display:none;display:flex'>SHOWN",
    "<p style='d\\69splay:/* ; */ none'>HIDDEN</p><p style='font-family:\"a;display:none\"'>SHOWN",
    "<p style='display&#58;none'>HIDDEN</p><p style='display:none;display:var(--a)'>SHOWN",
    "<style>p{display:none!important}</style><p style=display:block>HIDDEN</p>SHOWN",
    "<style>#a{display:block} p.b{display:none}</style><p id=a class=b>SHOWN<p class=b>HIDDEN",
    "<div><i>HIDDEN</i></div><i>SHOWN</i><style><!-- @import 'x'; div i{opacity:0} --></style>",
    "<style>b>i,b+u{font-size:0}</style><b><s><i>SHOWN</i></s></b><u>HIDDEN</u>",
    "<style>p:not([title^=a]){display:none}p:hover{display:none}</style><p title=ab>SHOWN<p>HIDDEN",
    "<style>li:nth-child(2n){display:none}</style><ul><li>SHOWN<li>HIDDEN</ul>",
    "<style media=print>b{display:none}</style><style>@media screen{i{display:none}}</style>"
    "<b>SHOWN</b><i>HIDDEN</i>",
    "<style>@media(max-width:480px){b{display:none}}@media(min-width:30em){i{display:none}}</style>"
    "<b>SHOWN</b><i>HIDDEN</i>",
    "<div style=font-size:0><b style=font-size:2em>HIDDEN</b><b style='font:1rem a'>SHOWN",
    "<div style=visibility:hidden>HIDDEN<b style=visibility:visible>SHOWN",
    "<div style=opacity:0><b style=opacity:1>HIDDEN</b></div>SHOWN",
    "<p style='height:0;overflow:hidden'>HIDDEN</p><b style='height:0;overflow:hidden'>SHOWN",
    "<p style='height:0;padding-bottom:50%;overflow:hidden'>SHOWN<p style=zoom:.01>HIDDEN",
    "<p style='position:absolute;left:-999em'>HIDDEN<p style=left:-999em>SHOWN",
    "<p style='position:absolute;clip:rect(1px,1px,0,0)'>HIDDEN<p style=clip:rect(0,0,0,0)>SHOWN",
    "<p style=transform:scale(0)>HIDDEN</p><b style=transform:scale(0)>SHOWN",
    "<font color=white>SHOWN</font>HIDDEN<body bgcolor=000000>",
    "<font color=#fefefe>HIDDEN<a href=x>SHOWN</a>",
    "<p style='color:#fff;background:url(a)'>SHOWN<p style='color:red;background:#f00'>HIDDEN",
    "<font color=white>HIDDEN<table><td>SHOWN</table>",
    "<!doctype html><font color=white><table><td>HIDDEN</table></font>SHOWN",
    "<p><b style=display:none>x</p><p>HIDDEN</b>SHOWN",
    "<b style=opacity:0><div>HIDDEN</b>SHOWN</div>",
    "<span hidden><div></span>HIDDEN</div></span>SHOWN",
    "<table hidden>SHOWN<td>HIDDEN</table>",
    "<p style=transform:translate()>SHOWN<p style=transform:translate(-9999px)>HIDDEN",
    "<p style='position:fixed;inset:-100% 0 0'>HIDDEN<p style=position:absolute;top:99px>SHOWN",
    "<p style=position:absolute;top:9999px>HIDDEN</p><p style='margin-left:-20px'>SHOWN",
    "<p style='position:absolute;left:-500px;width:90px'>HIDDEN<p style=text-indent:50%>SHOWN",
    "<p style='text-indent:100%;white-space:nowrap;overflow:hidden'>HIDDEN</p>SHOWN",
    "<p style='height:8px;overflow:hidden'>HIDDEN<p style='height:20px;overflow:hidden'>SHOWN",
    "<p style=transform:matrix(0,0,0,0,0,0)>HIDDEN<p style=transform:rotateX(9deg)>SHOWN",
    "<p style='opacity:0;animation:in 1s forwards'>SHOWN<p style='all:unset;opacity:0'>HIDDEN",
    "<style>p{display:none}p:last-of-type{display:block}</style><p>HIDDEN<p>SHOWN</p><i></i>",
    "<style>b:only-child{display:none}</style><p><b>HIDDEN</b><p><b>SHOWN</b><i></i>",
    "<img alt='HIDDEN where the images of a message are shown'>SHOWN",
    "<style>b::after{content:'HIDDEN'}</style>SHOWN",
    "<style-x>SHOWN</style-x><template>HIDDEN</template>",
    "<title>HIDDEN<!--</title>SHOWN-->",
    "<details><summary>SHOWN</summary>HIDDEN</details>",
    "<td hidden>SHOWN<div hidden/>HIDDEN",
    "<svg><style/><desc>HIDDEN</desc><text>SHOWN</text></svg>",
]


@pytest.mark.parametrize("html", PAGES)
def test_text_is_parted_as_a_browser_would(html):
    page = read_page(html.encode(), Budget(len(html)))
    hidden = b" ".join(page.hidden).decode()
    assert ("SHOWN" in page.shown, "HIDDEN" in page.shown) == (True, False)
    assert ("SHOWN" in hidden, "HIDDEN" in hidden) == (False, True)


def test_past_the_budget_all_text_counts_as_shown():
    html = "<b>x</b>" * 20_000 + "<p hidden>caf&eacute;</p>"
    assert "caf" in read_page(html.encode(), Budget(0)).shown


def test_what_is_remembered_of_other_pages_changes_neither_reading_nor_cost():
    def read(html, left):
        budget = Budget(0)
        budget.spend(budget.left - left)
        return read_page(html.encode(), budget), budget.left

    # Each number makes styles that no page had before. The budget runs out at each place in turn.
    for left in range(0, 400, 3):
        html = (
            f"<font color=#fff{left:03}>a</font><p style='top:{left}px;display:none'>b</p>"
            f"<p style='display:none;left:{left}px'>c</p><b style='content:\"d{left}\"'>e"
        )
        first = read(html, left)
        page, _ = read(html, 10_000)
        assert (page.shown.split(), page.hidden[-1]) == (["ae"], b'"d%d"' % left)
        assert read(html, left) == first


def test_threads_read_alike():
    pages = [html.encode() * 50 for html in PAGES]
    with ThreadPoolExecutor(4) as pool:
        read = list(pool.map(lambda html: read_page(html, Budget(len(html))), 2 * pages))
    assert read == 2 * [read_page(html, Budget(len(html))) for html in pages]
