from typing import Any


def is_quick(schema: Any, k: int) -> bool:
    return False


def relations_blocks(relations: Any, schema: Any) -> list[Any]:
    raise NotImplementedError


def support_relations(design: Any, index: Any, call: Any) -> Any:
    raise NotImplementedError
