"""Formula text to tokens, and expressions to trees.

Nothing here reaches Python's own parser or ``eval``: a tree holds names, literals, operators and calls,
and ``evaluate.py`` alone gives them a meaning.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

from metareg._words import clip
from metareg.errors import FormulaError, LimitError

MAX_LENGTH = 1_000_000
MAX_DEPTH = 50

_NAME = r"(?:[^\W\d]|\.[^\W\d])[\w.]*"
_TOKEN = re.compile(
    rf"""(?P<quoted>`(?:[^`\\]|\\.)*+`)
      | (?P<text>"[^"]*+"|'[^']*+')
      | (?P<number>(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?+(?!\w))
      | (?P<name>{_NAME})
      | (?P<symbol>\*\*|//|%%|%in%|[<>=!]=|\w++|\S)""",
    re.VERBOSE | re.DOTALL,
)
_CONSTANTS = {"True": 1.0, "TRUE": 1.0, "False": 0.0, "FALSE": 0.0}
_SETTINGS = {"T": 1.0, "F": 0.0, "Inf": float("inf"), "np.inf": float("inf")}
# R's precedence, in which & and | bind more loosely than comparisons, and ^ is a power.
_LEVELS = (("|",), ("&",), ("==", "!=", "<", "<=", ">", ">=", "%in%"), ("+", "-"), ("*", "/", "//", "%", "%%"))
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols}
COMPARISON = 2


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


class Node(NamedTuple):
    """``kind`` is column, literal, list, unary, chain (operators of one precedence), call or keyword."""

    kind: str
    value: Any
    children: tuple["Node", ...] = ()


def quote(name: str) -> str:
    """A column's name as a formula must spell it."""
    if re.fullmatch(_NAME, name) and name not in _CONSTANTS:
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def unquote(token: Token) -> str:
    return re.sub(r"\\([\\`])", r"\1", token.text[1:-1]) if token.kind == "quoted" else token.text


def spell(node: Node) -> str:
    """One spelling for an expression however it was spaced, which parses back to the same tree."""
    parts = [spell(child) for child in node.children]
    match node.kind:
        case "column":
            return quote(node.value)
        case "literal" if isinstance(node.value, str):
            return f'"{node.value}"' if "'" in node.value else f"'{node.value}'"
        case "literal":
            return node.value[1]
        case "list":
            return f"[{', '.join(parts)}]"
        case "keyword":
            return f"{node.value}={parts[0]}"
        case "call":
            return f"{node.value}({', '.join(parts)})"
        case "unary":
            return node.value + parts[0]
    return parts[0] + "".join(f" {symbol} {part}" for symbol, part in zip(node.value, parts[1:], strict=True))


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in node.children:
        yield from walk(child)


class Reader:
    """A cursor over a formula's tokens that can read an expression."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise LimitError(f"The formula is longer than {MAX_LENGTH:,} characters. Use . for many columns.")
        self.text = text
        self.tokens = [Token(m.lastgroup or "", m.group(), *m.span()) for m in _TOKEN.finditer(text)]
        self.tokens.append(Token("end", "", len(text), len(text)))
        self.at = 0
        self.depth = 0

    @property
    def next(self) -> Token:
        return self.tokens[self.at]

    def accept(self, *symbols: str) -> str | None:
        token = self.next
        if token.kind != "symbol" or token.text not in symbols:
            return None
        self.at += 1
        return token.text

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            self.fail(f"expected {symbol}")

    def fail(self, problem: str) -> NoReturn:
        token = self.next
        if token.kind == "end":
            raise FormulaError(f"The formula {clip(self.text)!r} ends too early: {problem}.")
        if token.text in "`'\"":
            problem = f"this {token.text} is never closed"
        near = clip(self.text[max(0, token.start - 20) : token.end + 20])
        raise FormulaError(
            f"Cannot read {clip(token.text)!r} at character {token.start + 1} of the formula (in {near!r}): {problem}."
        )

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise LimitError(f"The formula nests more than {MAX_DEPTH} deep. Compute the term as a column of the data.")
        yield
        self.depth -= 1

    def expression(self, lowest: int = 0) -> Node:
        node = self._unary()
        while (level := self._level()) >= lowest:
            symbols: list[str] = []
            operands = [node]
            while self._level() == level:
                if symbols and level == COMPARISON:
                    self.fail("join two comparisons with &")
                symbols.append(self.next.text)
                self.at += 1
                with self.nested():
                    operands.append(self.expression(level + 1))
            node = Node("chain", tuple(symbols), tuple(operands))
        return node

    def _level(self) -> int:
        return _PRECEDENCE.get(self.next.text, -1) if self.next.kind == "symbol" else -1

    def _unary(self) -> Node:
        if symbol := self.accept("-", "+", "!"):
            with self.nested():
                return Node("unary", symbol, (self.expression(COMPARISON) if symbol == "!" else self._unary(),))
        node = self.atom()
        if symbol := self.accept("**", "^"):
            with self.nested():
                return Node("chain", (symbol,), (node, self._unary()))
        return node

    def atom(self) -> Node:
        """A column, a literal, a call, a list, or an expression in brackets (a call with no name)."""
        if self.accept("("):
            with self.nested():
                inner = self.expression()
            self.expect(")")
            return Node("call", "", (inner,))
        if self.accept("["):
            return Node("list", None, tuple(map(_setting, self._arguments("]"))))
        kind, text, _, _ = token = self.next
        if kind in ("symbol", "end"):
            self.fail("expected a column's name. Put an unusual name in `backticks`")
        self.at += 1
        if kind == "quoted":
            return Node("column", unquote(token))
        if kind == "text":
            return Node("literal", text[1:-1])
        if kind == "number" or text in _CONSTANTS:
            return Node("literal", (_CONSTANTS[text] if kind == "name" else float(text), text))
        if not self.accept("("):
            return Node("column", text)
        arguments = self._arguments(")")
        if text == "scale":
            arguments = (*arguments[:1], *map(_setting, arguments[1:]))
        if text == "Q" and len(arguments) == 1 and arguments[0].kind == "literal":
            name = arguments[0].value
            return Node("column", name if isinstance(name, str) else name[1])
        return Node("list", None, tuple(map(_setting, arguments))) if text == "c" else Node("call", text, arguments)

    def _arguments(self, closing: str) -> tuple[Node, ...]:
        arguments: list[Node] = []
        with self.nested():
            while not self.accept(closing):
                if arguments and not self.accept(","):
                    self.fail(f"expected a comma or {closing}")
                if self.next.kind == "name" and self.tokens[self.at + 1].text == "=":
                    keyword = self.next.text
                    self.at += 2
                    value = self.expression()
                    arguments.append(
                        Node("keyword", keyword, (value if keyword in ("base", "ref") else _setting(value),))
                    )
                else:
                    arguments.append(self.expression())
        return tuple(arguments)


def _setting(node: Node) -> Node:
    """Where no column can stand, R's T, F and Inf are constants."""
    if node.kind == "column" and node.value in _SETTINGS:
        return Node("literal", (_SETTINGS[node.value], node.value))
    return Node("unary", node.value, (_setting(node.children[0]),)) if node.kind == "unary" else node


def is_truth(node: Node) -> bool:
    """Whether it is TRUE or FALSE as written, and not 1 or 0."""
    return node.kind == "literal" and not isinstance(node.value, str) and node.value[1][0] in "TF"


def is_condition(node: Node) -> bool:
    """Whether an expression is true or false of a row, as I(x > 0) is."""
    if node.kind == "call" and node.value in ("", "I"):
        return is_condition(node.children[0])
    if node.kind == "chain":
        return any(node.value[0] in symbols for symbols in _LEVELS[: COMPARISON + 1])
    return node.kind == "unary" and node.value == "!"


def has_dot(text: str) -> bool:
    return any(token.kind == "symbol" and token.text == "." for token in Reader(text).tokens)


def has_bar(text: str) -> bool:
    """Whether a formula has a | outside every call, where it would mean "or"."""
    tokens = Reader(text).tokens
    in_call = [False]
    for before, token in zip([tokens[-1], *tokens], tokens, strict=False):
        if token.text == "(":
            in_call.append(in_call[-1] or before.kind == "name")
        elif token.text == ")" and len(in_call) > 1:
            in_call.pop()
        elif token.text == "|" and not in_call[-1]:
            return True
    return False


@lru_cache(maxsize=1024)
def parse_expression(text: str) -> Node:
    reader = Reader(text)
    node = reader.expression()
    if reader.next.kind != "end":
        reader.fail("expected the end of the expression")
    return node
