"""The page of `weft decode --html`, as a person sees and uses it."""

from selenium.webdriver import ActionChains
from selenium.webdriver.common.keys import Keys

from harness.browser import wait_for, wait_for_inspector

# Whether the first such element is wholly on the screen, and nothing covers or clips it.
IS_IN_SIGHT = """selector => {
    const found = document.querySelector(selector);
    const {left, right, top, bottom} = found.getBoundingClientRect();
    return [[left + 3, top + 3], [right - 3, bottom - 3]].every(
        ([x, y]) => found.contains(document.elementFromPoint(x, y)));
}"""


class Page:
    def __init__(self, browser):
        self.browser = browser

    def texts(self, selector):
        return self.browser.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(found => found.textContent)", selector)

    def text(self, selector):
        [only] = self.texts(selector)
        return only

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()
        wait_for_inspector(self.browser)

    def click(self, selector):
        self.browser.find_element("css selector", selector).click()
        wait_for_inspector(self.browser)

    def chosen_frame(self):
        """It must also be in view."""
        wait_for(self.browser, """(() => {
            const row = document.querySelector('[aria-selected=true]')?.getBoundingClientRect();
            const view = byId('scroller').getBoundingClientRect();
            return row && row.top >= view.top - 1 && row.bottom <= view.bottom + 1; })()""")
        frame = self.text("[aria-selected=true] .gutter span:first-child")
        return int(frame) if frame.isdigit() else frame

    def bytes_of(self, selector):
        return bytes.fromhex("".join(self.texts(f".byte{selector}")))

    def choose(self, op, place=0):
        """Chooses one of the rows of that operation, and leaves no filter behind."""
        self.click(f"#operations [data-op={op}]")
        self.press(Keys.HOME, *[Keys.DOWN] * place, Keys.ESCAPE)

    def steps(self):
        return self.texts(".steps.followed button")

    def walk(self):
        """Returns each row's title and summary, as `]` leads from the chosen row to the request's end."""
        seen = []
        while True:
            self.chosen_frame()
            row = self.browser.find_element("css selector", "[aria-selected=true]")
            if seen and seen[-1][0] == row.get_attribute("id"):
                return [words for _, words in seen]
            seen.append((row.get_attribute("id"), row.get_attribute("title").splitlines()[0]))
            self.press("]")

    def is_in_sight(self, selector):
        return self.browser.execute_script(f"return ({IS_IN_SIGHT})(arguments[0])", selector)

    def width_of(self, selector):
        return self.browser.find_element("css selector", selector).rect["width"]

    def overflows(self):
        """Whether anything scrolls sideways, apart from terminals, tables and the row of buttons."""
        return self.browser.execute_script("""
            return [document.documentElement, ...document.querySelectorAll('body *')].some(each =>
                each.scrollWidth > each.clientWidth + 1 &&
                !each.matches('#operations, pre:not(.source), table') &&
                (each === document.documentElement || getComputedStyle(each).overflowX === 'auto'))""")
