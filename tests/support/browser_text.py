"""Which text of a page Chromium shows, and made-up pages that try many ways to hide it."""

import random
import re

from filterd.mail.budget import Budget
from filterd.mail.html.page import read_page

# A text node is shown if a click on it would reach it, which takes in layout and clipping,
# and if its computed size and colours can be read.
_SHOWN_AND_HIDDEN = """() => {
  const numbers = color => [...color.match(/[\\d.]+/g).map(Number), 1].slice(0, 4);
  const isReadable = element => {
    const style = getComputedStyle(element);
    if (element.closest("svg") || style.textShadow != "none") return true;
    let opacity = 1, isPainted = false, layers = [];
    for (let each = element; each; each = each.parentElement) {
      const own = getComputedStyle(each), color = numbers(own.backgroundColor);
      opacity *= own.opacity * (own.filter.match(/opacity\\((.*?)\\)/)?.[1] ?? 1);
      if (layers.at(0)?.[3] == 1) continue;
      isPainted ||= own.backgroundImage != "none";
      layers.unshift(color);
    }
    const below = layers.reduce(
      (under, top) => under.map((x, n) => top[n] * top[3] + x * (1 - top[3])), [255, 255, 255]);
    const ink = numbers(style.webkitTextFillColor);
    const contrast = isPainted ? 1 : Math.max(...below.map((x, n) => Math.abs(x - ink[n]))) / 255;
    return contrast * ink[3] * opacity >= 0.08;
  };
  const isReached = (element, box) => {
    if (box.height < 3.5 || box.width < 1) return false;
    const [left, top] = [box.left + scrollX, box.top + scrollY];
    if (left > 2500) return false;
    scrollTo(left - 300, top - 300);
    return [0.1, 0.5, 0.9].some(share => document.elementsFromPoint(
      left + box.width * share - scrollX, top + box.height / 2 - scrollY).includes(element));
  };
  const found = [[], []], range = document.createRange();
  const nodes = document.createTreeWalker(document, NodeFilter.SHOW_TEXT);
  for (let node; node = nodes.nextNode();) {
    const element = node.parentElement, control = element.closest("select, textarea");
    if (!node.data.trim() || element.closest("script, style")) continue;
    range.selectNode(control ?? node);
    scrollTo(0, 0);
    const boxes = [...range.getClientRects()].slice(0, 3);
    const isShown = boxes.some(box => (scrollTo(0, 0), isReached(control ?? element, box)));
    found[isShown && isReadable(element) ? 0 : 1].push(node.data);
  }
  return found.map(texts => texts.join(" "));
}"""
_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'"


class Viewer:
    """Nothing that a page names is fetched, and no script of its own runs."""

    def __init__(self, browser):
        context = browser.new_context(viewport={"width": 1000, "height": 800}, offline=True)
        self._page, self._html = context.new_page(), ""
        self._page.route("**/*", self._answer)

    def _answer(self, route):
        headers = {"Content-Security-Policy": _POLICY, "Content-Type": "text/html; charset=utf-8"}
        route.fulfill(body=self._html.encode(errors="replace"), headers=headers)

    def shown_and_hidden(self, html):
        self._html = html
        self._page.goto("http://127.0.0.1/page")
        return self._page.evaluate(_SHOWN_AND_HIDDEN)


def words_shown(text):
    return set(re.findall(r"w\d+x", text))


def words_read(html):
    return words_shown(read_page(html.encode(), Budget(len(html))).shown)


_DECLARATIONS = """
    display:none; display:block; display:inline; DISPLAY : NONE; display:bogus;
    display:/* */none; d\\69splay:none; display:inline-block; visibility:hidden;
    visibility:visible; visibility:collapse; opacity:0; opacity:.01; opacity:0.9; opacity:0%;
    filter:opacity(0); font-size:0; font-size:1px; font-size:.01em; font-size:14px;
    font-size:100%; font-size:2em; font-size:1rem; font-size:small; font:0/0 a;
    font:12px Arial; font:bold 1px serif; font-size:-1px; font-size:inherit; color:#fff;
    color:white; color:#fefefe; color:transparent; color:#000; color:rgba(0,0,0,0);
    color:rgb(255 255 255); color:hsl(0,0%,100%); color:red; color:inherit; color:ffffff;
    color:nonsense; -webkit-text-fill-color:transparent; background:#000; background:#fff;
    background-color:red; background:transparent; background:url(a.png);
    background-color:rgba(0,0,0,.02); background:currentcolor; max-height:0|overflow:hidden;
    height:0|overflow:hidden; width:0|overflow:hidden; max-height:0; overflow:hidden;
    overflow:visible; max-height:none; position:absolute|left:-9999px;
    position:relative|left:-5000px; position:absolute|top:-200em; left:-9999px;
    position:static; margin-left:-9999px; position:absolute|clip:rect(0,0,0,0);
    clip:rect(0,0,0,0); clip-path:inset(50%); clip-path:circle(0); transform:scale(0);
    transform:translateX(-9999px); text-indent:-9999px; zoom:0.01; content-visibility:hidden;
    mso-hide:all; backface-visibility:hidden; font-family:'a:display:none'; margin:0;
    padding:4px"""
_SELECTORS = """.a; .b; #c; div; span; p; td; div .a; body .b; div > p; .a.b; p.a, span.b; *; .a .b;
    [title]; [title=t]; p + p; .a:hover; :not(.a) > .b; p:first-child; .A; .a::before; font b"""
_ELEMENTS = """div div div span span p p b font a center ul><li table><tr><td h2 blockquote"""
_ATTRIBUTES = """class=a; class=b; class="a b"; id=c; title=t; hidden; color=white; color=#000;
    bgcolor=black; bgcolor=ffffff; href=x; size=1; title="display:none"; title='>'"""
_SOUP = """
    <style-x>{}</style-x>; <title><!--</title>{}; <title>{}</title>; <!-->{}; <!-- {} --!>;
    <template>{}</template>; <noscript>{}</noscript>; <noframes>{}</noframes>;
    <iframe>{}</iframe>; <script><!--</script>{}; <details>{}</details>;
    <details open>{}</details>; <dialog>{}</dialog>; <textarea><b hidden>{}</textarea>;
    <xmp><!--</xmp>{}; <td hidden>{}; </div>{}; </p>{}; </font>{}; </span>{}; </table>{};
    <div hidden/>{}</div>; <br hidden>{}; <table hidden>{}</table>; <head>{}</head>;
    <svg><desc>{}</desc></svg>; <datalist>{}</datalist>; <?x {}>; <![CDATA[{}]]>;
    <video>{}</video>"""
_MEDIA = ["screen", "print", "(max-width:600px)", "only screen and (min-width:600px)", "not all"]


def made_up_page(number):
    """Return HTML with nested, styled and broken markup. Each of its words is like `w7x`."""
    chance, count = random.Random(number), iter(range(10**6))

    def one_of(choices):
        return chance.choice(choices.split(";")).strip()

    def declarations():
        chosen = [one_of(_DECLARATIONS).replace("|", ";") for _ in range(chance.randint(1, 2))]
        return ";".join(each + "!important" * (chance.random() < 0.15) for each in chosen)

    def rule():
        text = f"{'/* x */' * chance.randint(0, 1)}{one_of(_SELECTORS)}{{{declarations()}}}"
        return f"@media {chance.choice(_MEDIA)}{{{text}}}" if chance.random() < 0.2 else text

    def content(depth):
        word = f" w{next(count)}x "
        if chance.random() < 0.12:
            return one_of(_SOUP).format(word)
        if depth > 3 or chance.random() < 0.2 * depth:
            return word
        names = chance.choice(_ELEMENTS.split())
        attributes = f" {one_of(_ATTRIBUTES)}" * (chance.random() < 0.5)
        attributes += f' style="{declarations()}"' * (chance.random() < 0.45)
        inside = "".join(content(depth + 1) for _ in range(chance.randint(1, 3)))
        end = f"</{names.partition('>')[0]}>" * (chance.random() < 0.9)
        return f"<{names}{attributes}>{word}{inside}{end}"

    media = f' media="{chance.choice(_MEDIA)}"' * (chance.random() < 0.2)
    sheet = f"<style{media}>{''.join(rule() for _ in range(chance.randint(0, 3)))}</style>"
    body = "".join(content(0) for _ in range(3))
    return "<!doctype html>" * chance.randint(0, 1) + chance.choice([sheet + body, body + sheet])
