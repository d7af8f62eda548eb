"""A contract for import-linter. Its own `acyclic_siblings` compares whole folders; this compares files."""

from graphlib import CycleError, TopologicalSorter

from importlinter import Contract, ContractCheck, output


class NoCircles(Contract):
    def check(self, graph, verbose):
        # The package itself names its verbs for type checkers, and imports them on first use.
        files = graph.find_descendants("lightning_ccf")
        imports = {file: graph.find_modules_directly_imported_by(file) - {file} for file in files}
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"circle": error.args[1][::-1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" -> ".join(check.metadata["circle"]))
