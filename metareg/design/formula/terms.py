"""R's algebra of terms: a formula and the data's column names to a response and a list of terms."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NoReturn

from metareg._words import clip, suggestion
from metareg.design.formula.evaluate import FACTORS, check_calls, columns_in
from metareg.design.formula.response import is_cbind
from metareg.design.syntax import Node, Reader, quote, spell, unquote
from metareg.errors import FormulaError, LimitError

MAX_PRODUCTS = 300_000
MAX_EXPANDED = 3_000_000
MAX_ORDER = 8
_SHORT = 1_000  # characters and columns: a longer formula is not kept in memory

# A bare column stands as its name, which keeps a dot over very many columns cheap.
Factor = str | Node
Term = tuple[Factor, ...]
# Keyed without regard to order, since a:b is b:a.
Terms = dict[frozenset[Factor], Term]

_INTERCEPT: frozenset[Factor] = frozenset()
_NO_INTERCEPT: frozenset[Factor] = frozenset([Node("literal", "0")])


@dataclass(frozen=True)
class Bar:
    """Random effects that may be correlated: the left of ``(1 + x | group)``. Equal whatever the terms' order."""

    group: tuple[str, ...] = field(compare=False)
    """The columns whose combinations are the levels."""
    columns: frozenset[str]
    intercept: bool
    keys: frozenset[frozenset[Factor]]
    terms: tuple[Term, ...] = field(compare=False)


@dataclass(frozen=True)
class Formula:
    text: str
    response: Factor
    terms: tuple[Term, ...]
    intercept: bool
    named: frozenset[str]
    """The columns that the text spells out, whether it adds or removes them."""
    bars: tuple[Bar, ...] = ()
    """In the text's order, but that a grouping's bar with an intercept comes before its others."""
    offsets: tuple[Node, ...] = ()

    @property
    def groups(self) -> list[tuple[str, ...]]:
        """What stands after the bars, each once."""
        first: dict[frozenset[str], tuple[str, ...]] = {}
        for bar in self.bars:
            first.setdefault(bar.columns, bar.group)
        return list(first.values())

    def bars_on(self, group: tuple[str, ...]) -> list[Bar]:
        return [bar for bar in self.bars if bar.columns == frozenset(group)]

    @property
    def extras(self) -> list[Factor]:
        """What the random slopes and the offsets read."""
        return [*(factor for bar in self.bars for term in bar.terms for factor in term), *self.offsets]


def spell_factor(factor: Factor) -> str:
    return quote(factor) if isinstance(factor, str) else spell(factor)


def term_name(term: Term) -> str:
    return ":".join(factor if isinstance(factor, str) else spell(factor) for factor in term)


def factor_columns(factor: Factor) -> list[str]:
    return [factor] if isinstance(factor, str) else columns_in(factor)


def parse_formula(
    text: object, columns: Sequence[str], reserved: Collection[str] = (), response: str | None = None
) -> Formula:
    """Expand ``text``. The dot stands for ``columns`` less the ``reserved`` ones, and those of the response,
    of offsets and after bars.

    With a ``response``, the text is ~ and a right-hand side for several responses, none of which the dot leaves out.
    """
    if not isinstance(text, str):
        raise FormulaError(f'The first argument must be a formula such as "y ~ .", not a {type(text).__name__}.')
    parse = _remembered if len(columns) + len(text) < _SHORT else _parse
    return parse(text, tuple(columns), frozenset(reserved), response)


def _parse(text: str, columns: tuple[str, ...], reserved: frozenset[str], response: str | None) -> Formula:
    parser = _Parser(text, columns, reserved)
    formula = parser.formula() if response is None else parser.explaining(response)
    if parser.dotted and not parser.set_aside <= parser.reserved:  # a dot may come before what it must leave out
        return _parse(text, columns, reserved | parser.set_aside, response)
    return formula


_remembered = lru_cache(maxsize=16)(_parse)  # a loop of small fits repeats its formula


def parse_terms(text: str, columns: Sequence[str], dot: Iterable[Term]) -> list[Term]:
    """The terms of a right-hand side alone, in which the dot stands for the terms ``dot``."""
    return list(_Parser(text, columns, (), {frozenset(term): term for term in dot}).right_side().values())


def names_in(text: str) -> tuple[set[str], set[str]]:
    """Before the data are read: the words that may be columns, and those that ``C()`` or a bar makes factors."""
    tokens = Reader(text).tokens
    names = {at: unquote(token) for at, token in enumerate(tokens) if token.kind in ("name", "quoted")}
    grouping: set[int] = set()
    for at in names:
        if tokens[at - 1].text == "|" or (tokens[at - 1].text in ("/", ":") and at - 2 in grouping):
            grouping.update([at] if tokens[at + 1].text in (")", "/", ":") else [])
    return set(names.values()), {name for at, name in names.items() if at in grouping or names.get(at - 2) in FACTORS}


def updated(old: str, new: str) -> str:
    """As R's ``update``: with a dot or nothing on the left of ``new``, its dots are ``old``'s two sides."""
    left, right = _sides(new)
    if left not in ("", "."):
        return new
    old_left, old_right = _sides(old)
    for token in reversed(Reader(right).tokens):
        if token.kind == "symbol" and token.text == ".":
            leads = token.start == 0 and right[1:].lstrip()[:1] in ("", "+", "-")
            right = right[: token.start] + (old_right if leads else f"({old_right})") + right[token.end :]
    return f"{old_left} ~ {right}"


def right_side(text: object) -> str:
    """Of a formula that leaves its response open: ``"~ ."``, ``". ~ ."`` or just ``"."``."""
    left, right = _sides(text if "~" in text else "~" + text) if isinstance(text, str) else (None, "")
    if left not in ("", "."):
        raise FormulaError('The responses are given apart, so the formula is a right-hand side alone, as in "~ .".')
    return right


def _sides(text: str) -> tuple[str, str]:
    for token in Reader(text).tokens:
        if token.text == "~":
            return text[: token.start].strip(), text[token.end :].strip()
    raise FormulaError(f'The formula {clip(text)!r} has no ~. Write the response, then ~, as in "y ~ .".')


class _Parser(Reader):
    def __init__(self, text: str, columns: Sequence[str], reserved: Collection[str], dot: Terms | None = None) -> None:
        super().__init__(text)
        self.dot = dot
        self.columns = columns
        self.known = set(columns)
        self.reserved = set(reserved)
        self.named: set[str] = set()
        self.dotted = False
        self.set_aside: set[str] = set()
        self.products = 0
        self.expanded = 0
        # Bars and offsets are added and removed as terms are, but take no part in interactions.
        self.special: set[frozenset[Factor]] = set()
        self._check_unquoted_names()

    def _check_unquoted_names(self) -> None:
        """``NKX2-1`` reads as a formula too, and would silently fit something else."""
        words = {token.text for token in self.tokens}
        longest = max(map(len, self.columns), default=0)
        if longest == 1 or all(name in words or name.isidentifier() for name in self.columns):
            return
        for at, first in enumerate(self.tokens[:-1]):
            for last in self.tokens[at : at + 16]:
                if last.end - first.start > longest:
                    break
                name = self.text[first.start : last.end]
                odd = last.end > first.end or (first.kind == "symbol" and len(name) > 2)
                if odd and name in self.known:
                    raise FormulaError(
                        f"{clip(name)!r} is a column, and its name needs backticks in a formula: write "
                        f"{clip(quote(name))}. If you meant the operation, space it differently."
                    )

    def formula(self) -> Formula:
        if not _sides(self.text)[0]:
            self.fail("the response must stand before the ~")
        node = self.expression()
        if is_cbind(node):
            self._check_arguments(node, 2, "cbind(successes, failures). For several responses use fit_each")
        response = node if is_cbind(node) else self._factor(node)
        self.reserved.update(factor_columns(response))
        formula = self.explaining(response)
        if (response,) in formula.terms or any((response,) in bar.terms for bar in formula.bars):
            raise FormulaError(
                f"The response {clip(spell_factor(response))} is also a predictor. Take it off the right side."
            )
        return formula

    def explaining(self, response: Factor) -> Formula:
        self.expect("~")
        terms = self.right_side()
        intercept = _pop_intercept(terms)
        special = [terms.pop(key)[0] for key in list(terms) if key in self.special] if self.special else []
        nodes = [node for node in special if isinstance(node, Node)]
        bars = [node.value for node in nodes if node.kind == "bar"]
        # A slope is spelt as the fixed term that it varies, so that z:x and x:z are one.
        bars = [replace(bar, terms=tuple(terms.get(frozenset(term), term) for term in bar.terms)) for bar in bars]
        order = [bar.columns for bar in bars]
        bars.sort(key=lambda bar: (order.index(bar.columns), not bar.intercept))
        offsets = tuple(node.children[0] for node in nodes if node.kind == "call")
        named = frozenset(self.named)
        return Formula(self.text, response, tuple(terms.values()), intercept, named, tuple(bars), offsets)

    def right_side(self) -> Terms:
        terms = self._sum()
        if self.next.text == "|":
            self.fail("put a random effect in brackets, as in y ~ x + (1 | group)")
        if self.next.kind != "end":
            self.fail("expected an operator such as +. Put a name with spaces or signs in `backticks`")
        return terms

    def _sum(self) -> Terms:
        terms: Terms = {}
        sign: str | None = self.accept("+", "-") or "+"
        while sign:
            if self.accept("-"):  # as in a + -1
                sign = "-" if sign == "+" else "+"
            for key, term in self._spend(self._product()).items():
                if key in (_INTERCEPT, _NO_INTERCEPT):
                    terms.pop(_INTERCEPT, None)
                    terms.pop(_NO_INTERCEPT, None)
                    terms[_INTERCEPT if (key == _INTERCEPT) == (sign == "+") else _NO_INTERCEPT] = ()
                elif sign == "+":
                    terms.setdefault(key, term)
                elif terms.pop(key, None) is None and key in self.special:
                    raise FormulaError(
                        f"The formula {clip(self.text)!r} takes away an offset or a bar term that it does not have. "
                        "Write it as it was added; for a negative offset write + offset(-x)."
                    )
            sign = self.accept("+", "-")
        return terms

    def _product(self) -> Terms:
        terms = self._interaction()
        while symbol := self.accept("*", "/"):
            right = self._interaction()
            if symbol == "*":
                terms = _by_order(terms | right | self._cross(terms, right))
            else:
                everything = tuple(dict.fromkeys(factor for term in self._plain(terms).values() for factor in term))
                terms = terms | self._cross({frozenset(everything): everything}, right)
        return terms

    def _interaction(self) -> Terms:
        terms = self._power()
        while self.accept(":"):
            terms = self._cross(terms, self._power())
        return terms

    def _power(self) -> Terms:
        base = self._operand()
        if not self.accept("^", "**"):
            return base
        power = self.next.text
        if not (power.isascii() and power.isdigit() and len(power) < 3 and int(power) >= 1):
            self.fail("the power of a sum of terms must be a small whole number. For arithmetic use I(...)")
        if len(base) == 1 and int(power) > 1:
            self.fail("in a formula ^ crosses terms, so x^2 is just x. For the square write I(x^2)")
        self.at += 1
        terms = base
        for _ in range(min(int(power), len(base)) - 1):
            terms = terms | self._cross(terms, base)
        return _by_order(terms)

    def _operand(self) -> Terms:
        if self.accept("("):
            with self.nested():
                terms = self._sum()
                if self.accept("|"):
                    terms = self._bars(terms)
            self.expect(")")
            return terms
        if self.accept("."):
            self.dotted = True
            return self._spend(self.dot or _single(name for name in self.columns if name not in self.reserved))
        token = self.next
        if token.kind == "number" and token.text in ("0", "1"):
            self.at += 1
            return {_INTERCEPT if token.text == "1" else _NO_INTERCEPT: ()}
        if token.kind in ("number", "text"):
            self.fail("a number or text is no term. Put a column's name in `backticks`, and arithmetic in I()")
        node = self.atom()
        if node.kind == "call" and node.value == "offset":
            self._check_arguments(node, 1, "offset(log(exposure))")
            self.set_aside.update(columns_in(node))
            return self._set_apart([node])
        return _single([self._factor(node)])

    def _check_arguments(self, call: Node, number: int, example: str) -> None:
        if len(call.children) != number or any(child.kind == "keyword" for child in call.children):
            raise FormulaError(f"Cannot read {clip(spell(call))}: write it as {example}.")
        for child in call.children:
            self._factor(child)

    def _set_apart(self, nodes: list[Node]) -> Terms:
        terms = _single(nodes)
        self.special.update(terms)
        return terms

    def _bars(self, effects: Terms) -> Terms:
        """After the bar. As in lme4, ``(x || g)`` is ``(1 | g) + (0 + x | g)``."""
        independent = self.accept("|")
        groups = self._groups()
        intercept = _pop_intercept(effects)
        if not self.special.isdisjoint(effects):
            self.fail("a bar term cannot hold an offset or another bar term")
        if not effects and not intercept:
            self.fail("this bar term has no effect in it. For a random intercept write (1 | group)")
        if not self.dotted and any(len(group) == 1 and group in effects.values() for group in groups):
            self.fail("the grouping column cannot have a slope within its own groups")
        sides = [(intercept, effects)]
        if independent:
            sides = [(True, {})] * intercept + [(False, {key: term}) for key, term in effects.items()]
        bars = [
            Bar(group, frozenset(group), level, frozenset(slopes), tuple(slopes.values()))
            for group in groups
            for level, slopes in sides
        ]
        return self._set_apart([Node("bar", bar) for bar in bars])

    def _groups(self) -> list[tuple[str, ...]]:
        """As in lme4, ``a/b`` is ``b:a`` and ``a``."""
        groups = [self._group()]
        while self.accept("/"):
            groups.insert(0, (*self._group(), *groups[0]))
        if self.next.text != ")":
            self._no_group()
        return [tuple(dict.fromkeys(group)) for group in groups]

    def _group(self) -> tuple[str, ...]:
        names: list[str] = []
        while not names or self.accept(":"):
            if self.next.text in (".", "(") or self.next.kind == "number":
                self._no_group()
            factor = self._factor(self.atom())
            name = factor_columns(factor)[0]
            if factor not in (name, *(Node("call", helper, (Node("column", name),)) for helper in FACTORS)):
                self._no_group()
            names.append(name)
        self.set_aside.update(names)
        return tuple(names)

    def _no_group(self) -> NoReturn:
        self.fail(
            "after the bar comes the name of the grouping column, as in (1 | school), or (1 | school/class) for "
            "nested ones. Crossed ones each have a bar term"
        )

    def _plain(self, terms: Terms) -> Terms:
        """The terms that can be crossed."""
        if self.special.isdisjoint(terms):
            return terms
        plain = {key: term for key, term in terms.items() if key not in self.special}
        if not plain:
            self.fail("an offset or a bar term cannot be part of an interaction. Add it with +")
        return plain

    def _factor(self, node: Node) -> Factor:
        check_calls(node)
        names = columns_in(node)
        if not names:
            raise FormulaError(
                f"{clip(spell(node))} in the formula uses no column. Put a column's name in `backticks`."
            )
        for name in names:
            if name not in self.known:
                raise FormulaError(
                    f"The formula names {clip(name)!r}, which is not a column of the data."
                    + suggestion(name, self.columns)
                )
        self.named.update(names)
        return node.value if node.kind == "column" else node

    def _spend(self, terms: Terms) -> Terms:
        self.expanded += len(terms)
        if self.expanded > MAX_EXPANDED:
            raise LimitError(f"The formula expands to over {MAX_EXPANDED:,} terms. Use each . only once.")
        return terms

    def _cross(self, left: Terms, right: Terms) -> Terms:
        if any(key in side for key in (_INTERCEPT, _NO_INTERCEPT) for side in (left, right)):
            self.fail("0 and 1 cannot be part of an interaction. Put them at the end of the formula")
        left, right = self._plain(left), self._plain(right)
        self.products += len(left) * len(right)
        if self.products > MAX_PRODUCTS:
            raise LimitError(
                f"The formula's interactions take over {MAX_PRODUCTS:,} products. "
                "Select main effects first, and cross only those."
            )
        crossed: Terms = {}
        for key, term in left.items():
            for other_key, other in right.items():
                both = key | other_key
                if len(both) > MAX_ORDER:
                    raise LimitError(f"An interaction joins more than {MAX_ORDER} variables. Join fewer.")
                crossed.setdefault(both, term + tuple(factor for factor in other if factor not in key))
        return crossed


def _pop_intercept(terms: Terms) -> bool:
    """Take 0 and 1 out of ``terms``, and say whether they leave an intercept."""
    terms.pop(_INTERCEPT, None)
    return terms.pop(_NO_INTERCEPT, None) is None


def _single(factors: Iterable[Factor]) -> Terms:
    return {frozenset((factor,)): (factor,) for factor in factors}


def _by_order(terms: Terms) -> Terms:
    return dict(sorted(terms.items(), key=lambda item: len(item[1])))
