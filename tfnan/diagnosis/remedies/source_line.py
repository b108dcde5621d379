"""Finds an op in the text of the user's line, and writes a change into it."""

import re
from typing import Callable, List, NamedTuple, Optional

from tfnan.diagnosis.trace.edits import Clamp
from tfnan.report.phrases import number

_NAMES = {
    "log": "log|log2|log10",
    "pow": "pow|power",
    "acos": "acos|arccos",
    "asin": "asin|arcsin",
    "atanh": "atanh|arctanh",
}
_MODULES = ("ops.", "keras.ops.", "K.", "tf.", "jnp.", "torch.")


class Use(NamedTuple):
    """One op in a line: where its operand stands, where its own text does, and the module that it is called from."""

    start: int
    end: int
    text: str
    module: Optional[str] = None
    is_method: bool = False


def without_comment(source: str) -> str:
    return source.split("#")[0].rstrip() if not re.search("[\"'].*#", source) else source


def uses(code: str, kind: str) -> List[Use]:
    """The ops of this kind whose operand is written out in full, in the order in which they run."""
    found = []
    for match in re.finditer(r"(?<!/)/(?![/=])\s*(?=[\w(])", code) if kind == "division" else ():
        end = _end_of_operand(code, match.end())
        if end is None or code[end:].lstrip().startswith("**"):
            return []
        found.append(Use(match.end(), end, code[_start_of_operand(code, match.start()) : end]))
    for match in re.finditer(r"\s*\*\*\s*(?=[\w(-])", code) if kind == "pow" else ():
        start = _start_of_operand(code, match.start())
        found += (
            [Use(start, match.start(), code[start : _end_of_operand(code, match.end())])]
            if start < match.start()
            else []
        )
    for match in re.finditer(r"(?<=[\w)\]])\[", code) if kind == "slice" else ():
        start, end = _start_of_operand(code, match.start()), _end_of_brackets(code, match.start())
        found += [Use(start, end, code[start:end])] if end else []
    for match in re.finditer(rf"((?<![\w.])(?:\w+\.)+|\.)(?:{_NAMES.get(kind, kind)})\(", code):
        end, closed = _end_of_argument(code, match.end()), _end_of_brackets(code, match.end() - 1)
        if end is None or re.match(r"\w+=", code[match.end() :]):
            return []
        if end > match.end() and match[1] != ".":
            found.append(Use(match.end(), end, code[match.start() : closed], match[1]))
        else:
            dot = match.start() + len(match[1]) - 1
            start = _start_of_operand(code, dot)
            found.append(Use(start, dot, code[start:closed], "torch.", is_method=True))
    return sorted(found, key=lambda each: each.end)


def rewritten(code: str, chosen: List[Use], change: Callable[[str, Use], str]) -> str:
    """`code` with each of these operands changed. Of nested ones, only the outer."""
    outer = [one for one in chosen if not any(two is not one and two.start <= one.start < two.end for two in chosen)]
    for use in sorted(outer, reverse=True):
        code = code[: use.start] + change(code[use.start : use.end], use) + code[use.end :]
    return code


def clamped(operand: str, use: Use, clamp: Clamp, file_text: str = "") -> str:
    module = module_of(use, file_text)
    if not clamp.shift and operand.startswith("(") and _end_of_brackets(operand, 0) == len(operand):
        operand = operand[1:-1]
    for function, keyword, limit in (("maximum", "min", clamp.low), ("minimum", "max", clamp.high)):
        if limit is not None:
            value = f"{limit:.7g}".replace("e+0", "e").replace("e-0", "e-")
            value += "" if re.search("[.e]", value) else ".0"
            operand = (
                f"torch.clamp({operand}, {keyword}={value})"
                if module == "torch."
                else f"{module}{function}({operand}, {value})"
            )
    if not clamp.shift:
        return operand
    return (
        f"{operand} + {number(clamp.shift)}"
        if use.module and not use.is_method
        else f"({operand} + {number(clamp.shift)})"
    )


def module_of(use: Use, file_text: str) -> str:
    """Where `maximum` and its like are found: beside the op, or in what the file calls most."""
    if use.module and use.module.startswith(("torch.", "F.")):
        return "torch."
    if use.module and not re.search(r"\b(nn|activations|linalg|lax)\.$", use.module):
        return use.module
    counts = {each: len(re.findall(rf"(?<![\w.]){re.escape(each)}\w", file_text)) for each in _MODULES}
    return (
        "tf."
        if (use.module or "").startswith("tf.")
        else max(counts, key=counts.__getitem__)
        if any(counts.values())
        else ""
    )


def _end_of_argument(code: str, start: int) -> Optional[int]:
    return _scan(code, start, lambda character: character in ",)")


def _end_of_brackets(code: str, opening: int) -> Optional[int]:
    end = _scan(code, opening + 1, lambda character: character in ")]")
    return end and end + 1


def _end_of_operand(code: str, start: int) -> Optional[int]:
    """The end of a name or number with its attributes, calls and subscripts, or of an expression in brackets."""
    literal = re.match(r"-?[\d.]+(e[-+]?\d+)?", code[start:])
    return (
        start + literal.end()
        if literal
        else _scan(code + " ", start, lambda character: not re.match(r"[\w.(\[]", character))
    )


def _start_of_operand(code: str, end: int) -> int:
    mirrored = code[:end].rstrip()[::-1].translate(str.maketrans("()[]{}", ")(][}{"))
    return len(mirrored) - (_scan(mirrored + " ", 0, lambda character: not re.match(r"[\w.(\[]", character)) or 0)


def _scan(code: str, start: int, ends: Callable[[str], bool]) -> Optional[int]:
    """The first place outside brackets whose character `ends` the search."""
    depth = 0
    for index in range(start, len(code)):
        if depth == 0 and ends(code[index]):
            return index
        depth += (code[index] in "([{") - (code[index] in ")]}")
    return None
