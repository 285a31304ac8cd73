"""What a template's source tells without being rendered. This runs in the child process."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from jinja2 import Environment, nodes

from sharp_gguf.jinja.construct_search import first_lines
from sharp_gguf.jinja.constructs import packed


def survey(environment: Environment, text: str, tree: nodes.Template) -> dict[str, Any]:
    """Return, as JSON, the facts that `sandbox.Program` gives of a template."""
    all_nodes = _in_running_order(tree)
    constructs = first_lines(environment, text, all_nodes)
    return {
        "kwargs": _read_before_set(all_nodes),
        "constructs": [(packed(construct), line) for construct, line in constructs.items()],
        "loops_over_parts": _loops_over_parts(all_nodes),
        "fields": _message_fields(all_nodes),
    }


def _in_running_order(tree: nodes.Node) -> list[nodes.Node]:
    """List a tree's nodes from the top down, but an assignment's value before its target.

    Walking a tree is slow, so every question is put to this one list.
    """
    ordered = []
    stack = [tree]
    while stack:
        node = stack.pop()
        ordered.append(node)
        children = list(node.iter_child_nodes())
        if not isinstance(node, nodes.Assign):
            children.reverse()
        stack += children
    return ordered


def _read_before_set(all_nodes: Sequence[nodes.Node]) -> list[str]:
    """Return the variables that are first read. One that is first set is the template's own."""
    first_uses: dict[str, str] = {}
    for node in all_nodes:
        if isinstance(node, nodes.Name):
            first_uses.setdefault(node.name, node.ctx)
    return sorted(name for name, use in first_uses.items() if use == "load")


def _message_fields(all_nodes: Sequence[nodes.Node]) -> list[str]:
    """Return the fields that are read of a message, which is any variable with a `role`."""
    reads = list(_fields_read(all_nodes))
    namespaces = {node.name for node in all_nodes if isinstance(node, nodes.NSRef)}
    messages = {variable for variable, field in reads if field == "role"} - namespaces
    return sorted({field for variable, field in reads if variable in messages})


def _fields_read(all_nodes: Sequence[nodes.Node]) -> Iterator[tuple[str, str]]:
    """Yield the variable and the field of each `a.b`, `a["b"]` and `a.get("b")`."""
    for node in all_nodes:
        match node:
            case (
                nodes.Getattr(node=nodes.Name(name=variable), attr=field)
                | nodes.Getitem(node=nodes.Name(name=variable), arg=nodes.Const(value=str(field)))
                | nodes.Call(
                    node=nodes.Getattr(node=nodes.Name(name=variable), attr="get"),
                    args=[nodes.Const(value=str(field)), *_],
                )
            ):
                yield variable, field


def _loops_over_parts(all_nodes: Sequence[nodes.Node]) -> bool:
    """Tell whether the source shows a loop over a message's content, by the signs of vLLM."""
    loops = [node for node in all_nodes if isinstance(node, nodes.For)]
    message_lists = _names_for_messages(all_nodes)
    contents = {
        f"{loop.target.name}.content"
        for loop in loops
        if isinstance(loop.target, nodes.Name) and _path_of(loop.iter) in message_lists
    }
    # Outside a macro, a variable holds content if it is called so. Inside, if it is passed some.
    content_names = {id(loop): {"content"} for loop in loops}
    calls = [node for node in all_nodes if isinstance(node, nodes.Call)]
    for macro in all_nodes:
        if isinstance(macro, nodes.Macro):
            parameters = _parameters_given(contents, macro, calls)
            for loop in macro.find_all(nodes.For):
                content_names[id(loop)] = parameters
    for loop in loops:
        if _path_of(loop.iter, with_keys=True) in contents:
            return True
        if isinstance(loop.iter, nodes.Name) and loop.iter.name in content_names[id(loop)]:
            return True
    return False


def _names_for_messages(all_nodes: Sequence[nodes.Node]) -> set[str]:
    """Return `messages`, and each name that is assigned it or a part of it, however indirectly."""
    assigned = [(name, _path_of(value)) for name, value in _assignments(all_nodes)]
    names = {"messages"}
    while True:
        further = {name for name, path in assigned if path in names} - names
        if not further:
            return names
        names |= further


def _parameters_given(
    paths: Collection[str], macro: nodes.Macro, calls: Sequence[nodes.Call]
) -> set[str]:
    """Return the parameters of a macro for which some call passes one of these dotted names."""
    parameters = set()
    for call in calls:
        if _path_of(call.node) != macro.name:
            continue
        passed = list(zip((parameter.name for parameter in macro.args), call.args, strict=False))
        passed += [(keyword.key, keyword.value) for keyword in call.kwargs]
        parameters |= {name for name, value in passed if _path_of(value, with_keys=True) in paths}
    return parameters


def _assignments(all_nodes: Sequence[nodes.Node]) -> Iterator[tuple[str, nodes.Node]]:
    """Yield each dotted name that is set, with its value. A namespace's fields count one by one."""
    for node in all_nodes:
        if not isinstance(node, nodes.Assign):
            continue
        match node.target, node.node:
            case nodes.Name(name=name), nodes.Call(node=nodes.Name(name="namespace")) as call:
                for keyword in call.kwargs:
                    yield f"{name}.{keyword.key}", keyword.value
            case nodes.Name(name=name), value:
                yield name, value
            case nodes.NSRef(name=name, attr=field), value:
                yield f"{name}.{field}", value


def _path_of(node: nodes.Node | None, *, with_keys: bool = False) -> str | None:
    """Return the dotted name that an expression reads, whatever filters or slices follow it.

    `with_keys` takes `a["b"]` for `a.b`.
    """
    match node:
        case (
            nodes.Filter(node=inner)
            | nodes.Test(node=inner)
            | nodes.Getitem(node=inner, arg=nodes.Slice())
        ):
            return _path_of(inner, with_keys=with_keys)
        case nodes.Name(name=name):
            return name
        case nodes.Getattr(node=nodes.Name() | nodes.Getattr() as inner, attr=field):
            return f"{_path_of(inner)}.{field}"
        case nodes.Getitem(node=nodes.Name(name=name), arg=nodes.Const(value=field)) if with_keys:
            return f"{name}.{field}"
    return None
