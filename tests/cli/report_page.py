"""Reads the page of `tune --report`."""

import re
from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements = []  # (tag, attributes, the text that follows)
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes), []))

    def handle_data(self, text):
        if self.elements:
            self.elements[-1][2].append(text)

    def texts(self, wanted):
        return ["".join(text).strip() for tag, _, text in self.elements if tag == wanted]

    def bars(self, side, kinds=("before", "after")):
        """The length of each bar along `side`, as a fraction of its chart."""
        styles = [found.get("style", "") for _, found, _ in self.elements if found.get("class") in kinds]
        return [float(found[1]) / 100 for style in styles if (found := re.search(rf"{side}:([\d.]+)%", style))]
