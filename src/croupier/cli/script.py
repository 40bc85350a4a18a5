"""The Python lines that build a job's sampler."""

from croupier.cli.job import Job


def script(job: Job) -> str:
    columns = {"labels": job.balance_by, "lengths": job.length_column}
    limit = job.budget or job.pack
    read = [name for name, column in columns.items() if column is not None]
    if not limit and "lengths" in read:  # they only served the report
        read.remove("lengths")

    lines = ["import croupier as cr"]
    if read:
        lines.append(f"from croupier.cli import {', '.join(f'read_{name}' for name in read)}")
    lines.append("")
    layout = {"format": job.format, "header": False if job.no_header else None}
    for name in read:
        arguments = repr(str(job.manifest)), repr(columns[name])
        lines.append(f"{name} = {_call(f'read_{name}', *arguments, **layout)}")
    if "labels" in read:
        lines.append(f"order = cr.balanced(labels, seed={job.seed})")
    else:
        size = "len(lengths)" if limit else job.table.size
        lines.append(f"order = cr.indices({size}).shuffle(seed={job.seed})")
    if limit:
        function = "cr.pack" if job.pack else "cr.batch_by_length"
        options = {
            "capacity" if job.pack else "budget": limit,
            "max_size": job.max_size,
            "oversize": None if job.oversize == "error" else job.oversize,
        }
        lines.append(f"plan = {_call(function, 'order', 'lengths', **options)}")
    else:
        lines[-1] = lines[-1].replace("order", "plan", 1)
    remainder = None if job.remainder == "spread" else job.remainder
    sampler = _call("cr.Sampler", "plan", batch_size=job.batch_size, remainder=remainder)
    lines.append(f"sampler = {sampler}" + f"  # on each of {job.ranks} ranks" * (job.ranks > 1))
    if job.epoch:
        lines.append(f"sampler.set_epoch({job.epoch})")
    return "\n".join(lines)


def _call(function: str, *arguments: str, **options: object) -> str:
    named = (f"{name}={value!r}" for name, value in options.items() if value is not None)
    return f"{function}({', '.join([*arguments, *named])})"
