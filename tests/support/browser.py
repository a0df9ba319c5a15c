"""Checks on a page in a real browser."""

MARKUP = "</pre></textarea><img src=x onerror=alert(1)><script>alert(1)</script>{{ 7 * 7 }}"
WIDTHS = (400, 1300, 1900)

_FIND_CLIPPED = """() => {
  const found = [];
  const name = (element) => `${element.tagName}.${element.classList}: ${element.textContent.slice(0, 60)}`;
  if (document.documentElement.scrollWidth > innerWidth) found.push("the page is wider than the window");
  for (const element of document.querySelectorAll("body *:not(input, textarea, select, svg, svg *)")) {
    const hides = getComputedStyle(element).overflowX !== "visible";
    if (hides && element.scrollWidth > element.clientWidth + 1) found.push(name(element));
  }
  for (const text of document.querySelectorAll("svg text")) {
    const [inner, outer] = [text, text.ownerSVGElement].map((element) => element.getBoundingClientRect());
    if (inner.width && (inner.left < outer.left - 1 || inner.right > outer.right + 1)) found.push(name(text));
  }
  return found;
}"""


def is_inert(page):
    return page.locator("script, img").count() == 0


def clipped(page):
    """By window width, what is cut off or needs scrolling sideways, with every section unfolded."""
    page.evaluate("document.querySelectorAll('details').forEach((details) => details.open = true)")
    found = {}
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 900})
        found[width] = page.evaluate(_FIND_CLIPPED)
    return {width: names for width, names in found.items() if names}
