"""An import-linter contract that names what a package may import, where the stock ones forbid."""

import sys

from importlinter import Contract, ContractCheck, fields, output


class AllowedImports(Contract):
    packages = fields.SetField(subfield=fields.StringField())
    allowed = fields.SetField(subfield=fields.StringField())

    def check(self, graph, verbose):
        inside = self.packages.union(*map(graph.find_descendants, self.packages))
        outside = sys.stdlib_module_names | self.allowed
        broken = [
            f"{module} imports {imported}"
            for module in sorted(inside)
            for imported in sorted(graph.find_modules_directly_imported_by(module))
            if imported not in inside and imported.split(".")[0] not in outside
        ]
        return ContractCheck(kept=not broken, metadata={"broken": broken})

    def render_broken_contract(self, check):
        for line in check.metadata["broken"]:
            output.print_error(line)
