"""Reads a page as a person does, and sends its forms as a browser would."""

from html.parser import HTMLParser
from urllib.parse import urljoin


class Page(HTMLParser):
    def __init__(self, client, response):
        super().__init__()
        assert response.status_code == 200, response.status_code
        self.client, self.html, self.context = client, response.content.decode(), response.context
        request = response.request
        self.url = f"{response.wsgi_request.path}?{request.get('QUERY_STRING', '')}"
        self.forms, self.controls, self.links, self._words = {}, [], [], []
        self._form = self._open = self._select = None
        self.feed(self.html)
        self.text = " ".join(" ".join(self._words).split())

    def __contains__(self, text):
        return text in self.text

    def __repr__(self):
        return self.text

    def handle_starttag(self, tag, attributes):
        element = {"tag": tag, "text": "", **dict(attributes)}
        if tag == "form":
            self._form = element.get("id") or len(self.forms)
            self.forms[self._form] = element
        elif tag == "a":
            self.links.append(element)
        elif tag == "option":
            chosen = self._select["values"]
            self._select.setdefault("options", []).append(element["value"])
            if "selected" in element:
                chosen.append(element["value"])
        elif tag in ("input", "button", "select", "textarea"):
            self.controls.append({"form": self._form, "values": [], **element})
            element = self.controls[-1]
            self._select = element
        if tag in ("a", "button", "textarea"):
            self._open = element

    def handle_endtag(self, tag):
        if tag in ("a", "button", "textarea"):
            self._open = None

    def handle_data(self, data):
        self._words.append(data)
        if self._open:
            self._open["text"] += data

    @property
    def buttons(self):
        """What the run's panel or the inbox offers."""
        found = (
            one for one in (*self.controls, *self.links) if "wf-button" in one.get("class", "")
        )
        return {one["text"].strip("… \n") for one in found}

    def follow(self, text):
        link = next(one for one in self.links if one["text"].strip().startswith(text))
        return visit(self.client, urljoin(self.url, link["href"]))

    def press(self, text, **values):
        return Page(self.client, self.send(text, **values))

    def send(self, text, **values):
        button = next(one for one in self.controls if _label(one).startswith(text))
        data = {}
        for one in self.controls:
            if _is_sent(one, button):
                data.setdefault(one["name"], []).extend(_values(one))
        target = button.get("formaction") or self.forms[button["form"]].get("action") or self.url
        return self.client.post(urljoin(self.url, target), data | values, follow=True)


def _label(control):
    if control["tag"] == "button":
        return control["text"].strip()
    return control.get("value", "") if control.get("type") == "submit" else ""


def _is_sent(control, button):
    if control["form"] != button["form"] or "name" not in control or "disabled" in control:
        return False
    if control["tag"] == "button" or control.get("type") == "submit":
        return control is button
    return control.get("type") != "checkbox" or "checked" in control


def _values(control):
    if control["tag"] == "select":
        return control["values"] or ([] if "multiple" in control else control["options"][:1])
    if control["tag"] == "textarea":
        return [control["text"].removeprefix("\n")]
    return [control.get("value", "on" if control.get("type") == "checkbox" else "")]


def visit(client, url):
    return Page(client, client.get(url, follow=True))
