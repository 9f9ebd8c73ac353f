"""Run every rule on a directory of unpacked source releases, and print the counts and a sample of each rule's findings.

    python benchmarks/findings.py DIRECTORY [SAMPLE_SIZE]

suites/source_releases.txt lists the Debian source packages that docs/rules.md is based on, with their versions.
`apt-get source --download-only --tar-only NAME` fetches one. None of their code is executed.
"""

import json
import random
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

from timing import format_table

MAX_SAMPLED_PER_PROJECT = 3


def check_release(root: Path) -> list[dict]:
    command = [sys.executable, "-P", "-m", "suitelens", "check", "--no-cache", "--select=ALL", "--output-format=json"]
    process = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    if not process.stdout:
        sys.exit(f"{root}: {process.stderr}")
    return [finding | {"project": root.name} for finding in json.loads(process.stdout)["findings"]]


def select_sample(findings: list[dict], size: int) -> list[dict]:
    shuffled_findings, sample, counts = list(findings), [], Counter()
    random.Random(1).shuffle(shuffled_findings)
    for finding in shuffled_findings:
        counts[finding["project"]] += 1
        if counts[finding["project"]] <= MAX_SAMPLED_PER_PROJECT:
            sample.append(finding)
    return sample[:size]


def main(directory: str, sample_size: str = "20") -> None:
    findings_by_rule = defaultdict(list)
    for root in sorted(Path(directory).iterdir()):
        for finding in check_release(root):
            findings_by_rule[finding["rule"]].append(finding)
    rows = []
    for code, findings in sorted(findings_by_rule.items()):
        rows.append((code, len(findings), len({finding["project"] for finding in findings})))
        for finding in select_sample(findings, int(sample_size)):
            print("{project}/{path}:{line}: {rule} {message}".format(**finding))
    print(format_table(["Code", "Findings", "Projects"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
