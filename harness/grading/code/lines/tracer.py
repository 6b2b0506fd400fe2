"""Follows a call through the student's source without running it: both ways at a branch, a loop once."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from harness.grading.code.lines.operations import SETTERS, WRAPPERS, WRITERS
from harness.grading.code.lines.sources import Sources
from harness.grading.code.lines.steps import UNKNOWN, CodeStep
from harness.grading.code.lines.values import Closure, Scope, StepMaker, is_true

Keywords = dict[str | None, CodeStep]


class Tracer(StepMaker):
    """Whatever it does not know is a step that uses all its arguments."""

    def __init__(self, sources: Sources, entry: Path) -> None:
        super().__init__(sources, entry)
        self._modules: dict[Path, Scope] = {}
        self._running: list[ast.AST] = []
        self.scope = self._module(entry)

    # Names

    def lookup(self, name: str, scope: Scope) -> CodeStep | None:
        for statement in scope.pending.pop(name, ()):
            with self.within(scope, ()):
                self._run([statement])
        if name in scope.names:
            return scope.names[name].latest
        if outer := scope.outer:  # a method does not see the names of its class
            return self.lookup(name, outer.outer if outer.outer and outer.bases is not None else outer)
        stars = scope.pending.pop("*", [])  # taken out meanwhile, since imports may go round in a circle
        files = [
            self.sources.find(s.module or "", s.level, scope.file)
            for s in stars
            if isinstance(s, ast.ImportFrom)
        ]
        found = [step for file in files if file and (step := self.lookup(name, self._module(file)))]
        scope.pending["*"] = stars
        return found[-1] if found else None

    def attribute(self, owner: CodeStep, name: str) -> CodeStep | None:
        """None unless the student's code defines it."""
        if name in owner.parts:
            return owner.parts[name].latest
        if not isinstance(scope := owner.code, Scope):
            return None
        if not scope.outer:
            is_package = scope.file.name == "__init__.py"
            return self.lookup(name, scope) or (self._imported(name, 1, scope.file) if is_package else None)
        member = scope.member(name)
        if not member or not isinstance(function := member.code, Closure):
            return member and member.latest
        decorators = {decorator.name for decorator in function.decorators}
        if "staticmethod" in decorators or (owner.origin.op == "<code>" and "classmethod" not in decorators):
            return member
        method = self.step(
            "<code>",
            code=replace(function, bound=owner.origin.operands[:1] if owner.op == "<super>" else (owner,)),
        )
        return self.call(method, [], {}) if decorators & {"property", "cached_property"} else method

    def _module(self, file: Path) -> Scope:
        if file not in self._modules:
            self._modules[file] = Scope(file, pending=self.sources.definitions(file))
        return self._modules[file]

    def _imported(self, dotted: str, level: int, importer: Path) -> CodeStep | None:
        file = self.sources.find(dotted, level, importer)
        return self.step("<code>", code=self._module(file)) if file else None

    # Calls

    def call(self, callee: CodeStep, arguments: Sequence[CodeStep], keywords: Keywords) -> CodeStep:
        if isinstance(callee.code, Closure):
            return self._enter(callee.code, [*callee.code.bound, *arguments], keywords)
        if isinstance(callee.code, Scope) and callee.origin.op == "<code>":
            instance = self.step("<instance>", code=callee.code, looks_at=(*arguments, *keywords.values()))
            if init := self.attribute(instance, "__init__"):
                self.call(init, arguments, keywords)
            return instance
        if method := self.attribute(callee, "__call__") or self.attribute(callee, "forward"):
            return self.call(method, arguments, keywords)
        maker = callee.origin.operands[0].origin if callee.origin.op == "<store>" else callee.origin
        if maker.op == "<library>":
            return self._library_call(maker.name, arguments, keywords)
        return self.step(maker.op.strip("<>"), *arguments, *keywords.values(), callee)  # a library's layer

    def _library_call(self, name: str, arguments: Sequence[CodeStep], keywords: Keywords) -> CodeStep:
        first, operands = next(iter(arguments), None), [*arguments, *keywords.values()]
        key = arguments[1].literal if len(arguments) > 1 else None
        if not first:
            return self.operation(name, *operands)
        if isinstance(first.code, Closure) and name in WRAPPERS:
            return first
        if isinstance(first.code, Closure) and name == "checkpoint":
            return self.call(first, arguments[1:], {})
        if name in SETTERS and len(arguments) > 2:
            return self.store(first, key if isinstance(key, str) else "", arguments[2])
        if name == "getattr" and isinstance(key, str):
            return self.attribute(first, key) or self.operation(key, first)
        if name == "float" and str(first.literal).lower().lstrip("+-") in ("inf", "infinity", "nan"):
            return self.literal(float(first.literal))
        if "out" in keywords:
            return self.write(name, keywords["out"], *arguments)
        if name in WRITERS or (name.endswith("_") and not name.startswith("_") and name != "bool_"):
            return self.write(name.rstrip("_"), *operands)
        return self.operation(name, *operands)

    def _enter(self, function: Closure, arguments: Sequence[CodeStep], keywords: Keywords) -> CodeStep:
        node, signature = function.node, function.node.args
        if self._running.count(node) > 1:
            return self.step("<group>")
        site = self.step("<call>", looks_at=(*arguments, *keywords.values()), name=getattr(node, "name", ""))
        scope = Scope(function.scope.file, function.scope)
        self._running.append(node)
        with self.within(scope, (*self.context, site, *function.decorators)):
            positional = [each.arg for each in signature.posonlyargs + signature.args]
            defaults = dict(zip(reversed(positional), reversed(signature.defaults), strict=False))
            defaults |= {
                a.arg: d for a, d in zip(signature.kwonlyargs, signature.kw_defaults, strict=True) if d
            }
            scope.names |= dict(zip(positional, arguments, strict=False))
            scope.names |= {name: value for name, value in keywords.items() if name}
            scope.names |= {name: self._value(d) for name, d in defaults.items() if name not in scope.names}
            if signature.vararg:
                scope.names[signature.vararg.arg] = self.group(arguments[len(positional) :])
            if signature.kwarg:
                scope.names[signature.kwarg.arg] = self.step(
                    "<group>", *keywords.values(), parts={**keywords}
                )
            self._run(
                [ast.copy_location(ast.Return(node.body), node)]
                if isinstance(node, ast.Lambda)
                else node.body
            )
            result = self.either(scope.returned or [self.literal(None)])
        self._running.pop()
        return self.alias(result)

    def _call_at(self, node: ast.Call) -> CodeStep:
        function = node.func
        owner = self._value(function.value if isinstance(function, ast.Attribute) else function)
        arguments: list[CodeStep] = []
        for each in node.args:
            is_starred = isinstance(each, ast.Starred)
            arguments += self.items(self._value(each)) if is_starred else [self._value(each)]
        keywords: Keywords = {}
        for keyword in node.keywords:
            value = self._value(keyword.value)
            keywords |= value.parts if value.parts and not keyword.arg else {keyword.arg: value}
        self.line = function.end_lineno or node.lineno
        if not isinstance(function, ast.Attribute):
            is_super = owner.op == "<library>" and owner.name == "super"
            return self._super() if is_super else self.call(owner, arguments, keywords)
        if callee := self.attribute(owner, function.attr):
            return self.call(callee, arguments, keywords)
        if function.attr == "apply" and (forward := self.attribute(owner, "forward")):
            return self._autograd_function(owner, forward, arguments)
        is_module = owner.origin.op in ("<library>", "<code>")
        return self._library_call(function.attr, arguments if is_module else [owner, *arguments], keywords)

    def _super(self) -> CodeStep:
        instance, owner = next(iter(self.scope.names.values()), None), self.scope.outer
        bases = Scope(self.scope.file, self.scope, bases=owner.bases if owner else None)
        return self.step("<super>", instance or self.literal(None), code=bases)

    def _autograd_function(self, owner: CodeStep, forward: CodeStep, arguments: list[CodeStep]) -> CodeStep:
        saved = [] if self.attribute(owner, "setup_context") else [self.step("<group>")]
        result = self.call(forward, [*saved, *arguments], {})
        if backward := self.attribute(owner, "backward"):
            self.call(backward, [self.step("<group>"), self.step("<input>")], {})
        return result

    # Expressions

    def _value(self, node: ast.expr) -> CodeStep:
        self.line = node.lineno
        match node:
            case ast.Constant(value=constant):
                return self.literal(constant)
            case ast.Name(id=name):
                return self.lookup(name, self.scope) or self.library(name)
            case ast.Call():
                return self._call_at(node)
            case ast.Attribute(attr=name):
                owner = self._value(node.value)
                self.line = node.end_lineno or node.lineno
                is_module = owner.origin.op in ("<library>", "<code>")
                return self.attribute(owner, name) or (
                    self.library(name) if is_module else self.operation(name, owner)
                )
            case ast.Lambda():
                return self.step("<code>", code=Closure(node, self.scope))
            case ast.Starred(value=inner):
                return self._value(inner)
            case ast.NamedExpr():
                self._assign(node.target, value := self._value(node.value))
                return value
            case ast.IfExp():
                test, known = self._test(node.test)
                with self.within(self.scope, (*self.context, test)):
                    sides = [
                        side
                        for side, when in ((node.body, True), (node.orelse, False))
                        if known in (when, None)
                    ]
                    return self.either([self._held(side) for side in sides], test)
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                return self._comprehension(node.generators, [node.elt])
            case ast.DictComp():
                return self._comprehension(node.generators, [node.value, node.key])
        return self._combined(
            node, [self._value(n) for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr)]
        )

    def _combined(self, node: ast.expr, operands: list[CodeStep]) -> CodeStep:
        # An operator may begin a line of its own, and then its last operand does too.
        self.line = node.right.lineno if isinstance(node, ast.BinOp) else node.lineno
        known = [operand.literal for operand in operands if operand.literal is not UNKNOWN]
        match node:
            case ast.Tuple() | ast.List():
                return self.group(operands)
            case ast.Dict(keys=keys) if all(keys):
                pairs = zip(operands[: len(keys)], operands[len(keys) :], strict=True)
                return self.step("<group>", *operands, parts={key.literal: value for key, value in pairs})
            case ast.Subscript() if operands[1].literal in operands[0].parts and known:
                return operands[0].parts[operands[1].literal].latest
            case ast.UnaryOp(op=ast.USub(), operand=number) if known and isinstance(known[0], int | float):
                sign = self.step("<literal>", literal=-known[0])
                sign.operands = (operands[0],) if isinstance(number, ast.Name) else ()
                return sign
            case ast.Compare(ops=[ast.Is() | ast.IsNot() as op]) if len(known) == 2:
                return self.literal((known[0] is known[1]) == isinstance(op, ast.Is))
            case (
                ast.UnaryOp(op=kind) | ast.BinOp(op=kind) | ast.BoolOp(op=kind) | ast.Compare(ops=[kind, *_])
            ):
                return self.operation(type(kind).__name__, *operands)
        return self.operation(type(node).__name__, *operands)

    def _held(self, node: ast.expr) -> CodeStep:
        """A bare name gets a step too, so that the line that chooses it can be shown."""
        value = self._value(node)
        return self.alias(value) if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) else value

    def _test(self, node: ast.expr) -> tuple[CodeStep, bool | None]:
        value = self._value(node)
        self.line = node.lineno
        return self.step("<test>", value), is_true(node, value)

    def _comprehension(self, loops: list[ast.comprehension], elements: list[ast.expr]) -> CodeStep:
        if not loops:
            return self.step("<group>", *map(self._value, elements))
        results = []
        with self.within(Scope(self.scope.file, self.scope), self.context):
            for item in self.items(self._value(loops[0].iter)):
                self._assign(loops[0].target, item)
                results += [self._test(test)[0] for test in loops[0].ifs]
                results.append(self._comprehension(loops[1:], elements))
        return self.step("<group>", *results)

    # Statements

    def _run(self, body: Sequence[ast.stmt]) -> bool:
        """Whether control may come out at the end."""
        for statement in body:
            self.tick()
            self.line = statement.lineno
            if not self._statement(statement):
                return False
        return True

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.If():
                return self._branch(node.test, node.body, node.orelse)
            case ast.While():
                self._branch(node.test, node.body, [])
            case ast.For():
                context = self.context
                for item in self.items(self._value(node.iter)):
                    self._assign(node.target, item)
                    self._run(node.body)
                    self.context = context
            case ast.With():
                with self.within(
                    self.scope, (*self.context, *(self._value(i.context_expr) for i in node.items))
                ):
                    return self._run(node.body)
            case ast.Try():
                return self._run([*node.body, *node.orelse, *node.finalbody])
            case ast.Match():
                for case in node.cases:
                    self._branch(node.subject, case.body, [])
            case ast.Return():
                self.scope.returned.append(self._held(node.value) if node.value else self.literal(None))
            case ast.Raise():
                self.step("<raise>")
            case ast.Assert():
                self._branch(node.test, [], [ast.copy_location(ast.Raise(), node)])
            case ast.Expr(value=value):
                self._value(value)
            case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                held = self._held(value)
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self._assign(target, held)
            case ast.AugAssign():
                old, operand = self._value(node.target), self._value(node.value)
                self.line = node.lineno
                self._assign(
                    node.target, self.step(type(node.op).__name__.lower(), old, operand, in_place=True)
                )
            case ast.Global() | ast.Nonlocal():
                self.scope.shared.update(node.names)
            case _:
                self._define(node)
        return not isinstance(node, ast.Return | ast.Raise | ast.Continue | ast.Break)

    def _branch(self, condition: ast.expr, body: list[ast.stmt], otherwise: list[ast.stmt]) -> bool:
        test, known = self._test(condition)
        start, ends = self.scope.names, []
        for side, when in (body, True), (otherwise, False):
            if known in (when, None):
                self.scope.names = dict(start)
                with self.within(self.scope, (*self.context, test)):
                    if side:
                        self.line = side[0].lineno
                        self.step("<body>")
                    ends += [self.scope.names] if self._run(side) else []
        names = dict.fromkeys(name for end in ends for name in end)
        self.scope.names = {
            n: self.either([end[n] for end in ends if n in end], test) for n in names
        } or start
        if any(
            isinstance(last, ast.Return | ast.Continue | ast.Break) for last in body[-1:] + otherwise[-1:]
        ):
            self.context += (test,)  # it decides whether the rest runs
        return bool(ends)

    def _assign(self, target: ast.expr, value: CodeStep) -> None:
        match target:
            case ast.Name(id=name):
                self.scope.names[name] = value
                if name in self.scope.shared or self.scope.bases is not None:
                    self.step("<store>", value, name=name)
            case ast.Starred(value=inner):
                self._assign(inner, value)
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                for at, each in enumerate(targets):
                    is_known = at in value.parts and len(value.parts) == len(targets)
                    self._assign(each, value.parts[at] if is_known else self.operation("<item>", value))
            case ast.Attribute():
                self.store(self._value(target.value), target.attr, value)
            case ast.Subscript():
                owner, key = self._value(target.value), self._value(target.slice)
                self.line = target.lineno
                step = self.write("<setitem>", owner, key, value)
                step.parts = (
                    owner.parts | {key.literal: self.alias(value)} if isinstance(key.literal, str) else {}
                )

    def _define(self, node: ast.stmt) -> None:
        names, file = self.scope.names, self.scope.file
        match node:
            case ast.FunctionDef():
                decorators = tuple(self.alias(self._value(each)) for each in node.decorator_list)
                names[node.name] = self.step("<code>", code=Closure(node, self.scope, decorators))
            case ast.ClassDef():
                bases = [base.code for base in map(self._value, node.bases) if isinstance(base.code, Scope)]
                with self.within(scope := Scope(file, self.scope, bases=bases), self.context):
                    self._run(node.body)
                names[node.name] = self.step("<code>", code=scope)
            case ast.Import():
                for alias in node.names:
                    dotted = alias.name if alias.asname else alias.name.partition(".")[0]
                    names[alias.asname or dotted] = self._imported(dotted, 0, file) or self.library(dotted)
            case ast.ImportFrom():
                module = self._imported(node.module or "", node.level, file)
                for alias in node.names:
                    found = module and self.attribute(module, alias.name)
                    names[alias.asname or alias.name] = found or self.library(alias.name)
