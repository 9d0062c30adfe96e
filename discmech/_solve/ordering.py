"""The order in which to eliminate the nodes of a sparse matrix."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from .._errors import ModelError

#: The most block updates that one factorisation may take. The plan holds 12 bytes for each.
_UPDATE_LIMIT = 100_000_000


def minimum_degree(nodes: int, edges: Iterable[tuple[int, int]], after: Mapping[int, Collection[int]]) -> list[int]:
    """Eliminate next the node with the fewest neighbours, among those whose `after` nodes are gone.

    On a tree that works inward from the leaves and fills nothing (Wendlandt 1997, Algorithm 5.1).
    On a loop, the fill travels along the loop.
    """
    neighbours: list[set[int]] = [set() for _ in range(nodes)]
    for i, j in edges:
        if i != j:
            neighbours[i].add(j)
            neighbours[j].add(i)
    waiting = [len(after.get(k, ())) for k in range(nodes)]
    followers = defaultdict(list)
    for k, earlier in after.items():
        for i in earlier:
            followers[i].append(k)

    # Among equals the node touched last goes first, which follows a branch and keeps its data in cache.
    queue = [(len(neighbours[k]), 0, k) for k in range(nodes) if not waiting[k]]
    heapq.heapify(queue)
    order: list[int] = []
    done = [False] * nodes
    updates = 0
    clique: set[int] = set()
    while queue:
        degree, _, k = heapq.heappop(queue)
        front = neighbours[k]
        if done[k] or degree != len(front):
            continue
        done[k] = True
        order.append(k)
        updates += degree * degree
        # The front is now a clique, and eliminating that takes at least so many more.
        if updates + (degree - 1) * degree * (2 * degree - 1) // 6 > _UPDATE_LIMIT:
            raise ModelError(
                f"The model's blocks are too densely coupled: one solve would take over {_UPDATE_LIMIT:,} "
                "block updates. Under 'rattle' and 'verlet', potentials do not couple blocks."
            )
        fills = not front <= clique
        for i in front:
            if fills:
                neighbours[i] |= front
            neighbours[i] -= {i, k}
        clique = front
        for i in followers[k]:
            waiting[i] -= 1
        for i in front.union(followers[k]):
            if not waiting[i]:
                heapq.heappush(queue, (len(neighbours[i]), -len(order), i))
    return order
