"""Jinja's constructs, filters, tests and methods, each on every kind of value.

Nothing here comes from the product's list of what engines reject.
"""

import random

from jinja2.defaults import DEFAULT_FILTERS, DEFAULT_TESTS

VALUES = {
    "s": " ab C,d ",
    "e": "",
    "w": "Éaé語",
    "n": 3,
    "f": 2.5,
    "b": True,
    "z": None,
    "l": ["b", "a"],
    "ns": [2, 1],
    "m": {"k": "v", "a": "w"},
    "ms": [{"k": "v", "n": 2}, {"n": 1}],
}
OPERANDS = [*VALUES, "u"]
_FILTER_ARGUMENTS = {
    "default": ["'x'", "'x', true"],
    "join": ["", "','", "',', attribute='n'"],
    "replace": ["'a', 'x'"],
    "map": ["attribute='n'", "'upper'"],
    "indent": ["", "2, true"],
    "trim": ["", "' d'"],
    "tojson": ["", "indent=2", "ensure_ascii=false"],
    "sort": ["", "reverse=true", "attribute='n'"],
    "int": ["", "5"],
    "selectattr": ["'k'", "'k', 'defined'", "'n', 'equalto', 1", "'n', 'in', [1]", "'n', '==', 1"],
    "rejectattr": ["'k'", "'k', 'defined'", "'n', 'ne', 1"],
    "select": ["", "'string'", "'equalto', 'a'"],
    "reject": ["'none'", "'in', ['a']"],
    **dict.fromkeys(["batch", "slice", "truncate", "center", "wordwrap"], ("5",)),
    **dict.fromkeys(["attr", "groupby"], ("'n'",)),
}
_LISTED = ("map", "select", "reject", "selectattr", "rejectattr", "reverse", "unique", "items")
_TEST_ARGUMENTS = dict.fromkeys("eq equalto ne lt gt le ge lessthan greaterthan".split(), "3")  # noqa: SIM905
_TEST_ARGUMENTS |= {"divisibleby": "3", "in": "l", "sameas": "true"}
_METHODS = (
    *("strip()", "lstrip()", "rstrip(' d')", "split()", "split(',')", "split(' ', 1)", "title()"),
    *("rsplit(' ', 1)", "upper()", "lower()", "capitalize()", "startswith(' ')", "endswith('x')"),
    *("replace('a', 'x')", "get('k')", "get('x', 1)", "keys() | list", "values() | list"),
    *("items() | list", "k", "nothing", "k.deeper"),
)
_OPERATORS = ("+", "-", "*", "/", "%", "~", "==", "!=", "<", ">=", "in", "not in", "and", "or")
_INDEXES = ("[0]", "[-1]", "[9]", "['k']", "[1:]", "[:-1]", "[::-1]", "[u]", "[z]")
STATEMENTS = [
    "{% for x in l %}{% if x == 'b' %}[{{ x }}]{% continue %}{% endif %}{{ x }}{% endfor %}",
    "{% for x in l %}[{{ x }}]{% if x == 'b' %}{% continue %}{% endif %}!{% endfor %}",
    "{% for x in l %}[{% if x %}<{% if n %}{{ x }}{% break %}{% endif %}>{% endif %}]{% endfor %}",
    "{% for x in l %}[{% if not x %}a{% else %}{{ x }}{% continue %}{% endif %}]{% endfor %}",
    "{% for x in l %}[{{ x }}]{% continue %}!{% endfor %}",
    "{% set a = [[1, 2]] %}{{ a.0[1] }}",
    "{% set a = [[1, 2]] %}{{ a.0.1 }}",
    "{% for x in [] %}a{% else %}b{% endfor %}",
    "{% for x in l %}{% continue %}{% else %}b{% endfor %}",
    "{% for x in l if x != 'a' %}{{ loop.length }}{{ loop.revindex }}{{ loop.last }}{% endfor %}",
    "{% for x in l %}{{ loop.previtem }}{{ loop.nextitem }}{{ loop.depth }}{% endfor %}",
    "{% for k, v in m | items %}{{ k }}{{ v }}{% endfor %}",
    "{% for k in m %}{{ k }}{% endfor %}",
    "{% for k in u %}{{ k }}{% endfor %}",
    "{% for k in z %}{{ k }}{% endfor %}",
    "{% for a, b in [[1, 2]] %}{{ a }}{{ b }}{% endfor %}",
    "{% for x in 1, 2 %}{{ x }}{% endfor %}",
    "{% set x = 1 %}{% for y in l %}{% set x = x + 1 %}{{ x }}{% endfor %}{{ x }}",
    "{% set a, b = 1, 2 %}{{ a }}{{ b }}",
    "{% set a, b = l %}{{ a }}{{ b }}",
    "{% set a = 1, 2 %}{{ a[1] }}",
    "{{ 1, 2 }}",
    "{% if 0, 0 %}a{% endif %}",
    "{% set a %}x{{ n }}{% endset %}{{ a }}",
    "{% set a | upper %}x{% endset %}{{ a }}",
    "{% filter upper %}x{% endfilter %}",
    "{% filter upper | trim %} x {% endfilter %}",
    "{% set é = 1 %}{{ é }}",
    "{% set q = namespace(a=1) %}{% for x in l %}{% set q.a = q.a + 1 %}{% endfor %}{{ q.a }}",
    "{% set q = namespace(m) %}{{ q.k }}",
    "{% set x = ms[0] %}{% set x.k = 'new' %}{{ ms[0].k }}",
    "{% for x in ms %}{% set x.k = 'new' %}{{ x.k }}{% endfor %}",
    "{% set x = [1] %}{% set _ = x.append(2) %}{{ x | length }}",
    "{% set x = [1, 2] %}{{ x.pop() }}{{ x | length }}",
    "{% set x = [1, 2] %}{{ x.pop(0) }}{{ x | length }}",
    "{% set x = [1] %}{% set _ = x.extend([2]) %}{{ x | length }}",
    "{% set x = {'a': 1} %}{% set _ = x.update({'b': 2}) %}{{ x | length }}",
    "{% set x = {'a': 1} %}{{ x.pop('a') }}",
    "{% macro g(a, b=1, c=2) %}{{ a }}{{ b }}{{ c }}{% endmacro %}{{ g(0, c=5) }}",
    "{% macro g(a, b=1, c=2) %}{{ a }}{{ b }}{{ c }}{% endmacro %}{{ g(0) }}{{ g(0, b=4) }}",
    "{% macro g(a, b=1, c=2) %}{{ a }}{{ b }}{{ c }}{% endmacro %}{{ g(c=5, b=4, a=3) }}",
    "{% macro g(a, b=[], c=2) %}{{ b in l }}{% endmacro %}{{ g(0, c=5) }}",
    "{% macro g(a, b) %}{{ a }}{{ b }}{% endmacro %}{{ g(0) }}",
    "{% macro g(a, b=a) %}{{ a }}{{ b }}{% endmacro %}{{ g(0) }}",
    "{% macro g(a) %}{{ a }}{{ varargs | length }}{% endmacro %}{{ g(0, 1) }}",
    "{% macro g(a) %}{{ a }}{{ kwargs | length }}{% endmacro %}{{ g(0, b=1) }}",
    "{% macro g() %}{{ x }}{% endmacro %}{% for x in l %}{{ g() }}{% endfor %}",
    "{% macro g(a) %}{{ a }}{{ g(a - 1) if a }}{% endmacro %}{{ g(2) }}",
    "{{ range(3) | list | tojson }}{{ range(1, 6, 2) | list | tojson }}",
    "{{ 'a' 'b' }}{{ 'a' if false }}{{ 1 if n else 2 if b else 3 }}",
    "{{ not n == 3 }}{{ -n }}",
    "{{ 1 + 2 * 3 }}{{ 'a' ~ 1 ~ 2 }}{{ 'a' + l | first }}{{ 7 / 2 }}",
    "{{ [1, 2,] | length }}{{ {'a': 1,} | length }}",
    "{{ ms | selectattr('text', 'defined') | list | length }}",
    "{{ ms | selectattr('string', 'defined') | list | length }}",
    "{{ ms | selectattr('k', 'string') | list | length }}",
    "{{ ms | selectattr('k', 'undefined') | list | length }}",
    "{{ True }}{{ None }}{{ 1.0 }}",
    "  {% if n %}\n a\n  {% endif %}\n{# c #}\nb {{- n -}} c",
]
STATEMENTS += [
    "{{ m | dictsort | first | first }}",
    "{{ m | items | first | last }}",
    "{{ m == {'a': 'w', 'k': 'v'} }}{{ m != {'a': 'w', 'k': 'v'} }}{{ m == {'k': 'v', 'a': 'w'} }}",
    "{{ w | upper }}{{ w | lower }}{{ w.upper() }}{{ w.lower() }}{{ w | capitalize }}",
    "{{ w[2:] }}{{ w[:3] }}{{ w[-3:] }}",
]
_ON_EACH_VALUE = (
    "{% for x in X %}[{{ x is string }}]{% else %}none{% endfor %}",
    "{% for x, y in X %}.{% endfor %}",
    "{% if X %}yes{% else %}no{% endif %}",
    "{% set a, b = X %}.",
    "{% set a %}{{ X }}{% endset %}{{ a }}",
    "{% set q = namespace(a=X) %}{{ q.a is defined }}",
    "{% macro g(a=1) %}{{ a is defined }}{% endmacro %}{{ g(X) }}",
)
STATEMENTS += [form.replace("X", operand) for form in _ON_EACH_VALUE for operand in OPERANDS]


def expressions():
    """Each gives a value that JSON can spell, or raises."""
    forms = []
    for name in sorted(DEFAULT_FILTERS.keys() - {"random"}):
        for arguments in _FILTER_ARGUMENTS.get(name, [""]):
            called = f"{name}({arguments})" if arguments else name
            forms.append(f"X | {called} | list" if name in _LISTED else f"X | {called}")
    for name in sorted(filter(str.isidentifier, DEFAULT_TESTS)):
        forms.append(
            f"X is {name}({_TEST_ARGUMENTS[name]})" if name in _TEST_ARGUMENTS else f"X is {name}"
        )
    forms += [f"X.{method}" for method in _METHODS] + [f"X{index}" for index in _INDEXES]
    forms += [
        f"X {sign} {other}" for sign in _OPERATORS for other in ("s", "n", "l", "m", "z", "u")
    ]
    return [form.replace("X", operand) for form in [*forms, "not X"] for operand in OPERANDS]


def shown(expression):
    return f"{{% set r = {expression} %}}{{{{ r | tojson if r is defined else 'undefined' }}}}"


def sample(seed, count):
    """Pieces of Jinja that print their result."""
    chosen = random.Random(seed).sample(expressions(), count)
    return [*map(shown, chosen), *(f"{{{{ {name} }}}}" for name in OPERANDS)]


def as_one_template(pieces):
    """The kwarg `pick` chooses the piece that runs."""
    named = (piece.replace(" g(", f" g{n}(") for n, piece in enumerate(pieces))
    picked = (f"{{% if pick == {n} %}}{piece}{{% endif %}}" for n, piece in enumerate(named))
    return f"{{% if pick is defined %}}{''.join(picked)}{{% endif %}}|{{{{ messages[0].content }}}}"
