"""The texts that a node keeps about its peers. It makes them from the peers' records, which are all that travels."""

from __future__ import annotations

import ipaddress
import json
from collections import Counter
from typing import Collection, Iterable, Mapping, Sequence, TypedDict, cast

from ..paths import DRAINED
from .peer_records import PEERS_FORMAT, Peer
from .sshd import mesh_key

_NO_KEYS: dict[str, object] = {"host_keys": [], "user_keys": {}, "since": 0}
# Naming one IdentityFile turns ssh's default ones off, so they are named too.
_DEFAULT_IDENTITIES = ("id_rsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk")
# FreeIPA's drop-in sorts before this one, and replaces the global file with its own.
_KNOWN_HOSTS = "~/.ssh/known_hosts ~/.ssh/known_hosts2 /etc/ssh/ssh_known_hosts"


class Mesh(TypedDict):
    known_hosts: str
    client_config: str
    authorized_keys: dict[str, str]


def is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def hosts_block(records: Mapping[str, Peer]) -> str:
    peers = _unambiguous(list(records.values()))
    return "".join(f"{peer['address']} {' '.join(names)}\n" for peer in peers if (names := _names(peer)))


def hostfile(records: Mapping[str, Peer], unlisted: Collection[str] = ()) -> str:
    return "".join(
        f"{DRAINED}{host}\n" if host in unlisted else f"{peer['name']} slots={peer['slots']}\n"
        for host, peer in records.items()
    )


def records_text(records: Mapping[str, Peer]) -> str:
    return json.dumps({"format": PEERS_FORMAT, "peers": records}, sort_keys=True) + "\n"


def without_keys(records: Mapping[str, Peer]) -> dict[str, dict[str, object]]:
    return {
        host: {name: value for name, value in peer.items() if name not in _NO_KEYS} for host, peer in records.items()
    }


def with_stored_keys(names: Mapping[str, Mapping[str, object]], stored: Mapping[str, Peer]) -> dict[str, Peer]:
    """Add the keys from the stored records. A node with a new name has those of the record that it replaces."""
    replaced: dict[object, Peer] = {peer["address"]: peer for host, peer in stored.items() if host not in names}
    records = {}
    for host, peer in names.items():
        earlier: Mapping[str, object] = stored.get(host) or replaced.get(peer["address"]) or {}
        records[host] = cast(Peer, {**_NO_KEYS, **earlier, **peer})
    return records


def mesh(records: Mapping[str, Peer], users: Sequence[str]) -> Mesh:
    peers = _unambiguous(list(records.values()))
    return {
        "known_hosts": "".join(_known_hosts(peer) for peer in peers),
        "client_config": _client_config(peers, users),
        "authorized_keys": {
            user: "".join(
                f"{_only_from(peer)} {peer['user_keys'][user]} gapstrap:{peer['name']}\n"
                for peer in peers
                if user in peer["user_keys"]
            )
            for user in users
        },
    }


def _unambiguous(peers: list[Peer]) -> list[Peer]:
    """Without the hostnames and addresses that several nodes have, such as `ubuntu` or docker0's."""
    claims = Counter(
        label
        for peer in peers
        for label in {text.lower() for text in (peer["name"], *peer["aliases"], *peer["addresses"])}
    )
    return [
        {
            **peer,
            "aliases": [name for name in peer["aliases"] if claims[name.lower()] == 1],
            "addresses": [address for address in peer["addresses"] if claims[address] == 1],
        }
        for peer in peers
    ]


def _distinct(labels: Iterable[str]) -> list[str]:
    return list({label.lower(): label for label in labels}.values())


def _names(peer: Peer) -> list[str]:
    return [name for name in _distinct((*peer["aliases"], peer["name"])) if not is_address(name)]


def _labels(peer: Peer) -> list[str]:
    """Every way to name the peer to ssh, which compares in lower case."""
    return [label.lower() for label in _distinct((*_names(peer), peer["address"], *peer["addresses"]))]


def _only_from(peer: Peer) -> str:
    """A mesh key works only from the node that made it."""
    addresses = ",".join(_distinct((peer["address"], *peer["addresses"])))
    return f'from="{addresses}"'


def _known_hosts(peer: Peer) -> str:
    port = peer["ssh_port"]
    patterns = ",".join(label if port == 22 else f"[{label}]:{port}" for label in _labels(peer))
    return "".join(f"{patterns} {key}\n" for key in peer["host_keys"])


def _client_config(peers: Sequence[Peer], users: Sequence[str]) -> str:
    by_port: dict[int, list[str]] = {}
    for peer in peers:
        by_port.setdefault(peer["ssh_port"], []).extend(_labels(peer))
    identities = [mesh_key("%u"), *(f"~/.ssh/{name}" for name in _DEFAULT_IDENTITIES)]
    return "# Written by gapstrap. Settings in ~/.ssh/config outrank these.\n" + "".join(
        f"Match localuser {','.join(users)} originalhost {','.join(labels)}\n    Port {port}\n"
        f"    UserKnownHostsFile {_KNOWN_HOSTS}\n" + "".join(f"    IdentityFile {path}\n" for path in identities)
        for port, labels in sorted(by_port.items())
    )
