"""How far a process's resident memory grows with a generator, beside its weights and the pages that it has written."""

from bench.peer import memory_mib
from generation.models import Llama
from generation.workloads import prompt
from reports import print_heading, print_row

USERS = 8


def resident_mb() -> float:
    return memory_mib("VmRSS") * 2**20 / 1e6


def report_memory(model: Llama, threads: int) -> None:
    import jumar

    def report(moment: str) -> None:
        counters = generator.counters()
        pages = counters["pages_touched"] * counters["page_bytes"] / 1e6
        growth = resident_mb() - before
        print_row(moment, f"{weights:.0f}", f"{pages:.0f}", f"{growth:.0f}", f"{growth / (weights + pages) - 1:.0%}")

    weights = sum(file.stat().st_size for file in model.folder.glob("model.onnx*")) / 1e6
    before = resident_mb()
    generator = jumar.Generator(model.folder, threads=threads)
    print_heading("After", "Weights on disk", "Pages", "Growth", "Over weights and pages")
    report("loading")
    for done in range(USERS, 1001, USERS):
        # Lengths vary, since each new size of a step is bound to the plan anew.
        lengths = [4 + (done // USERS * (user + 1)) % 20 for user in range(USERS)]
        for stream in [generator.generate(prompt(model, length), 8, ignore_eos=True) for length in lengths]:
            list(stream)
        if done in (104, 496, 1000):
            report(f"{done:,} short conversations, eight at a time")
    list(generator.generate(prompt(model, 3072), 8, ignore_eos=True))
    report("a prompt of 3,072 tokens")
