"""Loops and stages of a directed graph. Nothing recurses, so a chain may be of any length."""

from collections import deque
from collections.abc import Collection, Mapping

#: Each node's successors. Every node is a key.
Graph = Mapping[str, Collection[str]]


def components(graph: Graph) -> list[list[str]]:
    """The strongly connected components, by Tarjan's algorithm."""
    order: dict[str, int] = {}
    lowest: dict[str, int] = {}  # only for nodes whose component is still open
    waiting: list[str] = []
    found = []
    for root in graph:
        path = [] if root in order else [(root, iter(graph[root]), 0)]
        while path:
            node, successors, position = path[-1]
            if node not in order:
                order[node] = lowest[node] = len(order)
                waiting.append(node)
            for successor in successors:
                if successor not in order:
                    path.append((successor, iter(graph[successor]), len(waiting)))
                    break
                if successor in lowest:
                    lowest[node] = min(lowest[node], order[successor])
            else:
                path.pop()
                if lowest[node] < order[node]:
                    parent = path[-1][0]
                    lowest[parent] = min(lowest[parent], lowest[node])
                else:
                    found.append(waiting[position:])
                    del waiting[position:]
                    for member in found[-1]:
                        del lowest[member]
    return found


def stages(graph: Graph, groups: list[list[str]]) -> dict[str, int]:
    """The longest path into each node, by Kahn's algorithm on its `components`, which share a stage."""
    group_of = {node: index for index, group in enumerate(groups) for node in group}
    successors = [
        {group_of[successor] for node in group for successor in graph[node]} - {index}
        for index, group in enumerate(groups)
    ]
    unresolved, stage = [0] * len(groups), [0] * len(groups)
    for each in successors:
        for successor in each:
            unresolved[successor] += 1
    ready = deque(index for index, count in enumerate(unresolved) if count == 0)
    while ready:
        index = ready.popleft()
        for successor in successors[index]:
            stage[successor] = max(stage[successor], stage[index] + 1)
            unresolved[successor] -= 1
            if unresolved[successor] == 0:
                ready.append(successor)
    return {node: stage[group_of[node]] for node in graph}


def cycle(graph: Graph, start: str, within: Collection[str]) -> list[str]:
    """A shortest path from `start` back to it, both ends included; empty if there is none."""
    came_from: dict[str, str] = {}
    frontier = deque([start])
    while frontier and start not in came_from:
        node = frontier.popleft()
        for successor in sorted(graph[node]):
            if successor in within and successor not in came_from:
                came_from[successor] = node
                frontier.append(successor)
    if start not in came_from:
        return []
    path = [start, came_from[start]]
    while path[-1] != start:
        path.append(came_from[path[-1]])
    return path[::-1]
