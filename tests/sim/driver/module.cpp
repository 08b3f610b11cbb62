// Modules, libraries and launches. Kernels do nothing, but their code takes memory when it is first needed.
#include <string>

#include "tests/sim/driver/addresses.h"
#include "tests/sim/driver/stream.h"
#include "tests/sim/machine/activity.h"

namespace sim {
namespace {

// Code as loaded into one context, either directly or on behalf of a library.
struct Module {
  const Context* context;
  const struct Library* library;
  Charge code;
  AddressRange variable;  // the one static variable that every module has
  std::map<std::string, Charge> functions;
};

struct Library {
  std::map<std::string, CUkernel> kernels;
  std::map<const Context*, Module*> modules;
};

struct Kernel {
  Library* library;
  std::string name;
};

using Modules = Handles<Module, CUmodule>;
auto& modules = immortal<Modules>();
auto& libraries = immortal<Handles<Library, CUlibrary>>();
auto& kernels = immortal<Handles<Kernel, CUkernel>>();

void announce_variable(machine::Action action, const Module& module) {
  if (settings().module_static_bytes == 0) return;
  machine::announce({action, machine::MemoryKind::kStatic, module.context->device, module.context->id,
                     module.variable.start(), settings().module_static_bytes});
}

Module& load(const Context& context, const Library* library) {
  const uint64_t static_bytes = settings().module_static_bytes;
  Module& module =
      modules.add({&context, library, Charge(context.device, settings().module_bytes + static_bytes),
                   AddressRange(static_bytes)});
  announce_variable(machine::Action::kAllocate, module);
  return module;
}

template <typename Predicate>
void unload_if(Predicate predicate) {
  modules.erase_if([&](const Module& module) {
    if (predicate(module)) announce_variable(machine::Action::kRelease, module);
    return predicate(module);
  });
}

Module& module_in(const Context& context, Library& library) {
  Module*& module = library.modules[&context];
  if (module == nullptr) module = &load(context, &library);
  return *module;
}

CUfunction load_function(Module& module, const std::string& name) {
  return reinterpret_cast<CUfunction>(
      &module.functions.try_emplace(name, module.context->device, settings().function_bytes).first->second);
}

void write_variable(CUdeviceptr* address, size_t* bytes, const Module& module) {
  require(settings().module_static_bytes > 0, CUDA_ERROR_NOT_FOUND);
  if (address != nullptr) *address = module.variable.start();
  if (bytes != nullptr) *bytes = settings().module_static_bytes;
}

// Any value is accepted as a function, so that a test needs no module in order to launch.
void launch(CUfunction function, CUstream stream) {
  Context& context = *resolve_stream(stream).context;
  if (const Kernel* kernel = kernels.find(reinterpret_cast<CUkernel>(function))) {
    load_function(module_in(context, *kernel->library), kernel->name);
  }
  if (context.launch_memory.bytes() == 0)
    context.launch_memory = Charge(context.device, settings().launch_bytes);
  capture_work(stream, CU_GRAPH_NODE_TYPE_KERNEL);
}

}  // namespace

void drop_modules_of(const Context& context) {
  libraries.for_each([&](Library& library) { library.modules.erase(&context); });
  unload_if([&](const Module& module) { return module.context == &context; });
}

namespace api {

void cuModuleLoadData(CUmodule* handle, const void*) {
  require(handle != nullptr);
  *handle = Modules::handle_of(load(current_context(), nullptr));
}

void cuModuleLoad(CUmodule* handle, const char* path) { api::cuModuleLoadData(handle, path); }

void cuModuleLoadFatBinary(CUmodule* handle, const void* image) { api::cuModuleLoadData(handle, image); }

void cuModuleLoadDataEx(CUmodule* handle, const void* image, unsigned, CUjit_option*, void**) {
  api::cuModuleLoadData(handle, image);
}

void cuModuleUnload(CUmodule handle) {
  const Module& target = modules.at(handle);
  require(target.library == nullptr, CUDA_ERROR_NOT_PERMITTED);
  unload_if([&](const Module& module) { return &module == &target; });
}

void cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  require(function != nullptr);
  *function = load_function(modules.at(handle), &checked(name));
}

void cuModuleGetGlobal_v2(CUdeviceptr* address, size_t* bytes, CUmodule handle, const char*) {
  write_variable(address, bytes, modules.at(handle));
}

void cuModuleGetLoadingMode(CUmoduleLoadingMode* mode) { checked(mode) = CU_MODULE_LAZY_LOADING; }

// A library reaches a context only when that context first uses it.
void cuLibraryLoadData(CUlibrary* handle, const void*, CUjit_option*, void**, unsigned, CUlibraryOption*,
                       void**, unsigned) {
  require(handle != nullptr);
  *handle = libraries.create({});
}

void cuLibraryLoadFromFile(CUlibrary* handle, const char*, CUjit_option*, void**, unsigned, CUlibraryOption*,
                           void**, unsigned) {
  require(handle != nullptr);
  *handle = libraries.create({});
}

void cuLibraryUnload(CUlibrary handle) {
  const Library& library = libraries.at(handle);
  unload_if([&](const Module& module) { return module.library == &library; });
  kernels.erase_if([&](const Kernel& kernel) { return kernel.library == &library; });
  libraries.erase(library);
}

void cuLibraryGetKernel(CUkernel* handle, CUlibrary library_handle, const char* name) {
  Library& library = libraries.at(library_handle);
  CUkernel& kernel = library.kernels[&checked(name)];
  if (kernel == nullptr) kernel = kernels.create({&library, name});
  checked(handle) = kernel;
}

void cuLibraryGetModule(CUmodule* handle, CUlibrary library) {
  checked(handle) = Modules::handle_of(module_in(current_context(), libraries.at(library)));
}

void cuLibraryGetGlobal(CUdeviceptr* address, size_t* bytes, CUlibrary library, const char*) {
  write_variable(address, bytes, module_in(current_context(), libraries.at(library)));
}

void cuKernelGetFunction(CUfunction* function, CUkernel handle) {
  const Kernel& kernel = kernels.at(handle);
  checked(function) = load_function(module_in(current_context(), *kernel.library), kernel.name);
}

void cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  checked(value) = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
}

void cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int, size_t) {
  checked(blocks) = 2;
}

void cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, CUfunction function, int block_size,
                                                          size_t shared_bytes, unsigned) {
  api::cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, block_size, shared_bytes);
}

void cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                    CUstream stream, void**, void**) {
  launch(function, stream);
}

void cuLaunchCooperativeKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                               unsigned, unsigned, CUstream stream, void**) {
  launch(function, stream);
}

void cuLaunchKernelEx(const CUlaunchConfig* configuration, CUfunction function, void**, void**) {
  launch(function, checked(configuration).hStream);
}

}  // namespace api
}  // namespace sim
