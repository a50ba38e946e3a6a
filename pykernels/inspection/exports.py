"""A profile as a Chrome trace, and as one self-contained HTML page.

The page is built as a tree of elements, so a name can only ever be text.
"""

import json
from collections import defaultdict
from dataclasses import asdict
from math import ceil, floor, log10
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from pykernels.inspection.profiling import FIGURES, Profile, StepProfile

WIDTH = 1100
COLORS = ("#4269d0", "#efb118", "#ff725c", "#3ca951", "#a463f2", "#6cc5b0", "#ff8ab7", "#9c6b4e")
OTHER_COLOR = "#9498a0"


def chrome_trace(profile: Profile) -> str:
    """For ui.perfetto.dev or chrome://tracing. Each step lasts its median time."""
    events = [
        {
            "name": step.op,
            "ph": "X",
            "pid": 0,
            "tid": 0,
            "ts": step.start * 1e6,
            "dur": step.seconds * 1e6,
            "args": asdict(step),
        }
        for step in sorted(profile.steps, key=lambda step: step.index)
    ]
    return json.dumps({"traceEvents": events, "otherData": {"cpu": profile.cpu, "threads": profile.threads}})


def _add(parent: Element, tag: str, text: object = None, **attributes: str | float) -> Element:
    """An attribute's name is written with underscores, and may end in one."""
    element = SubElement(parent, tag)
    element.text = None if text is None else str(text)
    for name, value in attributes.items():
        spelled = f"{value:.2f}" if isinstance(value, float) else str(value)
        element.set(name.rstrip("_").replace("_", "-"), spelled)
    return element


class LogAxis(NamedTuple):
    low: int  # powers of ten
    high: int
    start: float  # pixels
    end: float

    @classmethod
    def around(cls, values: list[float], start: float, end: float) -> "LogAxis":
        return cls(floor(log10(min(values) / 1.2)), ceil(log10(max(values) * 1.2)), start, end)

    @property
    def ticks(self) -> list[float]:
        return [10.0**power for power in range(self.low, self.high + 1)]

    def __call__(self, value: float) -> float:
        return self.start + (self.end - self.start) * (log10(value) - self.low) / (self.high - self.low)


class Page:
    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.totals = defaultdict[str, float](float)
        for step in profile.steps:
            self.totals[step.group] += step.seconds
        self.groups = sorted(self.totals, key=lambda group: -self.totals[group])
        self.colors = dict(zip(self.groups, COLORS, strict=False))

    def mark(self, svg: Element, step: StepProfile, tag: str, **geometry: float) -> None:
        """A shape that describes its step under the pointer, and links to its row."""
        link = _add(svg, "a", href=f"#step-{step.index}")
        _add(link, tag, None, class_="mark", fill=self.colors.get(step.group, OTHER_COLOR), **geometry)
        title = f"{step.index}. {step.op} {step.name}\n{step.shapes}\n{step.seconds * 1e6:.1f} µs"
        _add(link, "title", title)

    def swatch(self, parent: Element, group: str, text: str) -> None:
        _add(parent, "i", style=f"background: {self.colors.get(group, OTHER_COLOR)}").tail = text

    def timeline(self, body: Element) -> None:
        total = self.profile.seconds
        svg = _add(body, "svg", viewBox=f"0 0 {WIDTH} 84", role="img", aria_label="Timeline")
        for step in self.profile.steps:
            left, width = step.start / total * WIDTH, step.seconds / total * WIDTH
            self.mark(svg, step, "rect", x=left, width=width, height=56)
        for tick, anchor in enumerate(("start", "middle", "middle", "middle", "end")):
            label = f"{total * tick / 4 * 1e3:.3g} ms"
            _add(svg, "text", label, x=WIDTH * tick / 4, y=76, text_anchor=anchor)
        legend = _add(body, "p", class_="legend")
        for group in self.groups:
            self.swatch(_add(legend, "span"), group, f"{group} {self.totals[group] / total:.1%}")

    def roofline(self, body: Element) -> None:
        steps = [step for step in self.profile.steps if step.flops and step.bytes]
        limits = self.profile.limits
        flavors = {step.flavor for step in steps} or {"f32"}
        peaks = {name: rate / 1e9 for name, rate in limits.operations_per_second.items() if name in flavors}
        slopes = {name: rate / 1e9 for name, rate in limits.bytes_per_second.items()}
        top = max(peaks.values())
        points = [(step.flops / step.bytes, step.flops / step.seconds / 1e9) for step in steps]
        x = LogAxis.around([0.2, top / min(slopes.values()), *(point[0] for point in points)], 64, WIDTH - 20)
        y = LogAxis.around([min(slopes.values()) * 10**x.low, top, *(point[1] for point in points)], 390, 10)
        svg = _add(body, "svg", viewBox=f"0 0 {WIDTH} 440", role="img", aria_label="Roofline plot")
        for tick in x.ticks:
            _add(svg, "line", class_="grid", x1=x(tick), x2=x(tick), y1=y.start, y2=y.end)
            _add(svg, "text", f"{tick:g}", x=x(tick), y=y.start + 18, text_anchor="middle")
        for tick in y.ticks:
            _add(svg, "line", class_="grid", x1=x.start, x2=x.end, y1=y(tick), y2=y(tick))
            _add(svg, "text", f"{tick:g}", x=x.start - 8, y=y(tick) + 4, text_anchor="end")
        _add(svg, "text", "operations per byte", x=WIDTH / 2, y=432, text_anchor="middle")
        _add(svg, "text", "GFLOP/s", transform="translate(14 200) rotate(-90)", text_anchor="middle")
        least = x.ticks[0]
        for name, slope in slopes.items():
            _add(svg, "line", class_="roof", x1=x.start, y1=y(slope * least), x2=x(top / slope), y2=y(top))
            _add(svg, "text", f"{name} {slope:.0f} GB/s", x=x.start + 8, y=y(slope * least) + 12)
        for name, peak in peaks.items():
            knee = max(peak / max(slopes.values()), least)
            _add(svg, "line", class_="roof", x1=x(knee), x2=x.end, y1=y(peak), y2=y(peak))
            _add(svg, "text", f"{name} {peak:.0f} GFLOP/s", x=x.end - 6, y=y(peak) - 6, text_anchor="end")
        for step, (intensity, rate) in zip(steps, points, strict=True):
            radius = 3 + 25 * (step.seconds / self.profile.seconds) ** 0.5
            self.mark(svg, step, "circle", cx=x(intensity), cy=y(rate), r=radius)

    def table(self, body: Element) -> None:
        table = _add(body, "table")
        header = _add(table, "tr")
        for title in (*FIGURES, "operator", "kernels"):
            _add(header, "th", title, class_="number" if title in FIGURES else "")
        for step in self.profile.steps:
            row = _add(table, "tr", id=f"step-{step.index}")
            for figure in self.profile.figures(step):
                _add(row, "td", figure, class_="number")
            self.swatch(operator := _add(row, "td"), step.group, step.op)
            for line in filter(None, (step.name, step.shapes)):
                _add(operator, "small", line)
            _add(row, "td", "\n".join(step.kernels), class_="kernels")


def html_page(profile: Profile, title: str) -> str:
    root, page = Element("html", lang="en"), Page(profile)
    head, body = _add(root, "head"), _add(root, "body")
    _add(head, "meta", charset="utf-8")
    _add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "title", title)
    _add(head, "style", Path(__file__).with_name("page.css").read_text())
    _add(body, "h1", title)
    _add(body, "p", f"{profile.summary}. Measured limits: {profile.limits}.")
    sections = {
        "Timeline": ("The steps in the order that they run. Point at one to name it.", page.timeline),
        "Roofline": ("A larger dot took more time. Steps without arithmetic are left out.", page.roofline),
        "Steps": ("Slowest first. Each rate has its share of the limit that applies.", page.table),
    }
    for heading, (caption, draw) in sections.items():
        _add(body, "h2", heading)
        _add(body, "p", caption)
        draw(body)
    return "<!doctype html>\n" + tostring(root, method="html").decode()
