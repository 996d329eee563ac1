"""Drain3's half of the grouping benchmark. It runs in Drain3's environment, with JSON on standard input and output."""

import json
import sys

from drain3 import TemplateMiner
from drain3.masking import MaskingInstruction
from drain3.template_miner_config import TemplateMinerConfig

# Drain3 masks nothing by default. These give it the addresses, ids and numbers that its documentation advises masking.
_MASKS = {
    "ID": r"(?:[0-9a-f]{2,}:){3,}[0-9a-f]{2,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "IP": r"\d{1,3}(?:\.\d{1,3}){3}",
    "HEX": r"0x[0-9a-fA-F]+",
    "NUM": r"[-+]?\d+",
}


def groups(messages: list[str]) -> list[int]:
    config = TemplateMinerConfig()
    config.masking_instructions = [
        MaskingInstruction(rf"(?<![A-Za-z0-9])(?:{pattern})(?![A-Za-z0-9])", name) for name, pattern in _MASKS.items()
    ]
    miner = TemplateMiner(config=config)
    return [miner.add_log_message(message)["cluster_id"] for message in messages]


print(json.dumps({name: groups(messages) for name, messages in json.load(sys.stdin).items()}))
