"""Writes the simulator's exports, lookup tables and stubs from NVIDIA's public headers.

Usage: generate.py OUTPUT_FOLDER INCLUDE_FOLDER...

An export whose name the sources define in `sim::api` calls that. Any other is a stub: it succeeds if it has
nothing to return to its caller, and is otherwise "not supported", so that nobody reads an unwritten result.
"""

import re
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
NOT_SUPPORTED, NVML_NOT_SUPPORTED, CUPTI_NOT_SUPPORTED = 801, 3, 27
# Runtime 12 gives these names another signature; special_exports.cpp defines its versions.
CHANGED_IN_13 = {"cudaGetDeviceProperties", "cudaStreamGetCaptureInfo", "cudaGraphAddNode"}


@dataclass(frozen=True)
class Function:
    name: str  # as exported
    base: str  # as looked up
    types: tuple[str, ...]
    version: int = 0
    per_thread: bool = False

    @property
    def parameters(self) -> str:
        return ", ".join(f"{kind} a{index}" for index, kind in enumerate(self.types))

    @property
    def arguments(self) -> str:
        return ", ".join(f"a{index}" for index in range(len(self.types)))

    @property
    def stub_result(self) -> int:
        has_output = any(
            kind.endswith("*") and not re.match(r"const [^*]*\*$|void\*$", kind) for kind in self.types
        )
        return NOT_SUPPORTED if has_output or "CUdeviceptr_v1" in self.types else 0


class Headers:
    def __init__(self, folders: list[Path]) -> None:
        self.folders = folders

    def read(self, name: str) -> str:
        """The header without its comments."""
        for folder in self.folders:
            if (folder / name).exists():
                text = (folder / name).read_text(errors="replace")
                return re.sub(r"/\*.*?\*/|//[^\n]*", " ", text, flags=re.DOTALL)
        raise FileNotFoundError(name)


def parameter_types(declaration: str) -> tuple[str, ...]:
    if declaration.strip() in ("", "void"):
        return ()
    declared = (" ".join(part.partition("=")[0].split()) for part in declaration.split(","))
    return tuple(re.sub(r" ?\* ?", "*", re.sub(r"(?<=[ *])\w+$", "", part)).strip() for part in declared)


def sources(folder: str) -> str:
    return "\n".join(path.read_text() for path in sorted((HERE / folder).glob("*.cpp")))


def implemented(folder: str) -> set[str]:
    return set(re.findall(r"^void (cu\w+)\([^;{]*\{", sources(folder), re.MULTILINE))


def driver_functions(headers: Headers) -> list[Function]:
    """Every variant, by base name and version. The second oldest is exported as _v2, and so on."""
    text = headers.read("cudaTypedefs.h") + headers.read("cudaGLTypedefs.h")
    variants: dict[str, dict[tuple[int, str], tuple[str, ...]]] = defaultdict(dict)
    for base, version, suffix, declaration in re.findall(r"PFN_(cu\w+?)_v(\d+)(_pt..)?\)\s*\((.*?)\);", text):
        variants[base][int(version), suffix] = parameter_types(declaration)
    functions = []
    for base, forms in sorted(variants.items()):
        generation = 0
        for (version, suffix), types in sorted(forms.items()):
            generation += not suffix
            name = base + (f"_v{generation}" if generation > 1 else "") + suffix
            functions.append(Function(name, base, types, version, bool(suffix)))
    return functions


def runtime_functions(headers: Headers) -> list[Function]:
    text = re.sub(r"__dv\([^)]*\)", "", headers.read("cuda_runtime_api.h"))
    suffixes = {name: form.lower() for form, name in re.findall(r"__CUDART_API_(PT..)\((cuda\w+)\)", text)}
    special = set(re.findall(r"^cudaError_t (cuda\w+)\(", sources("runtime"), re.MULTILINE))
    functions: dict[str, Function] = {}
    for name, declaration in re.findall(
        r"extern[^;(]*cudaError_t\s+CUDARTAPI\s+(cuda\w+)\s*\(([^;]*)\);", text
    ):
        if name in special or name in functions or re.search(r"_(v\d|pt..)$", name):
            continue
        functions[name] = Function(name, name, parameter_types(declaration))
        if name in suffixes:
            variant = f"{name}_{suffixes[name]}"
            functions[variant] = Function(variant, name, functions[name].types, per_thread=True)
    return list(functions.values())


def forwarded_calls() -> dict[str, tuple[str, str]]:
    """Maps a runtime function to what it calls first and to its driver function."""
    calls = {}
    prepare = ""
    for line in (HERE / "runtime/forwarded.txt").read_text().splitlines():
        if line.startswith("["):
            prepare = line.strip("[]")
        elif line and not line.startswith("#"):
            stem, _, target = line.partition(" ")
            calls[f"cuda{stem}"] = (prepare, target or f"cu{stem}")
    return calls


def export(function: Function, body: str | None) -> str:
    """Labels give the exported names, which the headers' macros and declarations would otherwise disturb."""
    name = function.name
    entry = f'constexpr EntryPoint entry_{name}{{"{name}", {function.version}, {int(function.per_thread)}}};'
    signature = f"int export_{name}({function.parameters if body else ''})"
    call = f"dispatch(entry_{name}, Body([&] {{ {body} }}))"
    if body is None:
        call = f"dispatch_stub(entry_{name}, {function.stub_result})"
    return f'{entry}\n{signature} asm("{name}");\n{signature} {{ return {call}; }}\n'


def api_export(function: Function, implementation: str) -> str:
    declaration = (
        f'namespace api {{ [[gnu::visibility("hidden")]] void {implementation}({function.parameters}); }}\n'
    )
    return declaration + export(function, f"api::{implementation}({function.arguments});")


def table(kind: str, name: str, rows: list[str]) -> str:
    array = f"static const {kind} {name}Rows[] = {{\n" + "".join(f"{{{row}}},\n" for row in rows) + "};\n"
    return array + f"constinit const std::span<const {kind}> {name}{{{name}Rows}};\n"


def source_file(includes: list[str], parts: list[str]) -> str:
    head = "".join(f'#include "{include}"\n' for include in includes)
    return head + "namespace sim {\n" + "".join(parts) + "}\n"


def require_all_used(unused: set[str]) -> None:
    if unused:
        sys.exit(f"generate.py: the headers do not declare {', '.join(sorted(unused))}")


def driver_exports(headers: Headers, functions: list[Function]) -> str:
    names = implemented("driver")
    require_all_used(names - {function.name for function in functions})
    by_signature = {(f.base, f.types): f.name for f in functions if f.name in names}
    parts = []
    for function in functions:
        implementation = by_signature.get((function.base, function.types))
        parts.append(api_export(function, implementation) if implementation else export(function, None))
    variants = [f'"{f.base}", &entry_{f.name}, reinterpret_cast<void*>(&export_{f.name})' for f in functions]
    errors = re.findall(r"\b(CUDA_SUCCESS|CUDA_ERROR_\w+)\s*=\s*(\d+)", headers.read("cuda.h"))
    parts.append(table("Variant", "kVariants", variants))
    parts.append(table("ErrorName", "kErrorNames", [f'{code}, "{name}"' for name, code in errors]))
    includes = ["tests/sim/common/call.h", "tests/sim/common/cuda_types.h", "tests/sim/driver/lookup.h"]
    return source_file(includes, parts)


def runtime_exports(headers: Headers) -> str:
    names = implemented("runtime")
    forwarded = forwarded_calls()
    functions = runtime_functions(headers)
    require_all_used((names | set(forwarded)) - {function.name for function in functions})
    parts = []
    for function in functions:
        if function.base in names:
            text = api_export(function, function.base)
        elif function.base in forwarded:
            prepare, target = forwarded[function.base]
            text = export(function, f"{prepare}(); driver::{target}({function.arguments});")
        else:
            text = export(function, None)
        parts.append(
            f"#if SIM_RUNTIME_MAJOR >= 13\n{text}#endif\n" if function.base in CHANGED_IN_13 else text
        )
    return source_file(["tests/sim/runtime/runtime.h"], parts)


def driver_function_slots(lookups: list[Function]) -> str:
    used = set(re.findall(r"driver::(cu\w+)", sources("runtime")))
    used |= {target for _, target in forwarded_calls().values()}
    slots = [
        f"#undef {f.name}\ninline constexpr DriverFunction<PFN_{f.base}_v{f.version}> {f.name}{{{slot}}};\n"
        for slot, f in enumerate(lookups)
        if f.name in used
    ]
    parts = ["namespace driver {\n", *slots, "}\n"]
    return "#pragma once\n" + source_file(["tests/sim/runtime/driver_function.h"], parts)


def runtime_errors(headers: Headers) -> str:
    errors = re.findall(r"\b(cudaSuccess|cudaError\w+)\s*=\s*(\d+)", headers.read("driver_types.h"))
    rows = "".join(f'{{{code}, "{name}"}},\n' for name, code in errors)
    declaration = "struct RuntimeError { int code; const char* name; };\n"
    return source_file([], [declaration, f"constexpr RuntimeError kRuntimeErrors[] = {{\n{rows}}};\n"])


def plain_stubs(names: list[str], result: int) -> str:
    """Stubs for the names that libraries/ does not define."""
    defined = set(re.findall(r"^\w[\w *]* (\w+)\([^;{]*\{", sources("libraries"), re.MULTILINE))
    return "".join(
        f'extern "C" int {name}() {{ return {result}; }}\n' for name in sorted(set(names) - defined)
    )


def cupti_names(headers: Headers) -> list[str]:
    parts = ("activity", "callbacks", "events", "metrics", "result")
    return re.findall(r"CUPTIAPI\s+(cupti\w+)\s*\(", "".join(headers.read(f"cupti_{p}.h") for p in parts))


def cublas_names() -> list[str]:
    """Expands the list's one shorthand: ? stands for each of the four element types."""
    words = re.sub(r"#.*", "", (HERE / "libraries/cublas_names.txt").read_text()).split()
    return [f"cublas{word.replace('?', letter)}" for word in words for letter in "SDCZ"]


def main() -> None:
    output, *folders = map(Path, sys.argv[1:])
    headers = Headers(folders)
    functions = driver_functions(headers)
    lookups = [function for function in functions if not function.per_thread]
    lookup_table = table("DriverLookup", "kDriverLookups", [f'"{f.base}", {f.version}' for f in lookups])
    files = {
        "driver_exports.cpp": driver_exports(headers, functions),
        "driver_functions.h": driver_function_slots(lookups),
        "driver_lookups.cpp": source_file(["tests/sim/runtime/driver_function.h"], [lookup_table]),
        "runtime_exports.cpp": runtime_exports(headers),
        "runtime_errors.h": runtime_errors(headers),
        "nvml_stubs.cpp": plain_stubs(
            re.findall(r"DECLDIR\s+(nvml\w+)\s*\(", headers.read("nvml.h")), NVML_NOT_SUPPORTED
        ),
        "cupti_stubs.cpp": plain_stubs(cupti_names(headers), CUPTI_NOT_SUPPORTED),
        "cublas_stubs.cpp": plain_stubs([n for n in cublas_names() if not n.startswith("cublasLt")], 0),
        "cublaslt_stubs.cpp": plain_stubs([n for n in cublas_names() if n.startswith("cublasLt")], 0),
    }
    output.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        # Unchanged files keep their times, so that editing one source does not rebuild every export.
        if not (output / name).exists() or (output / name).read_text() != text:
            (output / name).write_text(text)


if __name__ == "__main__":
    main()
