"""Telling apart the tool calls in a stream of chat completions."""

from dataclasses import dataclass


@dataclass
class _Call:
    number: int
    id: str
    name: str = ""
    last_character: str = ""


class CallNumbers:
    """Servers give all parallel calls the index 0, or none, so ids and names decide too."""

    def __init__(self) -> None:
        self.count = 0
        self._by_index: dict[object, _Call] = {}
        self._by_id: dict[tuple[object, str], _Call] = {}

    def place(self, index: object, id: str, name: str, arguments: str) -> tuple[int, str]:
        """The number of the call that a delta belongs to, and what it adds to the call's name."""
        call = self._by_id.get((index, id)) or self._by_index.get(index)
        if not call or (name and _begins_another(call, id, name, arguments)):
            call = _Call(self.count, id)
            self.count += 1
            if id:
                self._by_id[index, id] = call
        self._by_index[index] = call
        added = "" if name == call.name else name  # Some servers repeat it in every delta.
        call.name += added
        call.last_character = arguments.rstrip()[-1:] or call.last_character
        return call.number, added


def _begins_another(call: _Call, id: str, name: str, arguments: str) -> bool:
    if id and call.id:
        return id != call.id
    return call.last_character == "}" and (name != call.name or arguments.lstrip()[:1] == "{")
