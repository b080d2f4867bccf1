"""The read-only opts that stages see: real dicts and lists, so they compare and serialise."""

from typing import Any, NoReturn


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("opts are read-only; keep what changes in self.state, or deepcopy the opts")


class FrozenDict(dict[str, Any]):
    """Read as `opts["user"]["depth"]` or `opts.user.depth`. A copy of it is an ordinary dict."""

    __setitem__ = __delitem__ = __setattr__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"the opts have no key {key!r} here, only {', '.join(self)}")
        return self[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class FrozenList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def freeze(value: Any) -> Any:
    if isinstance(value, dict):
        return FrozenDict({key: freeze(item) for key, item in value.items()})
    return FrozenList(map(freeze, value)) if isinstance(value, list) else value
