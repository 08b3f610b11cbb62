// Built three times, as plugins 1 to 3. The first depends on the second, and only its RUNPATH leads to the
// third.
#include <dlfcn.h>

extern "C" {

int plugin_number() { return PLUGIN; }
// Named like CUDA's functions, but this library's own.
int cudnnCreate() { return PLUGIN; }
int cuMemAllocPrivately() { return PLUGIN; }

#if PLUGIN == 1
int only_in_second();

int number_from(void* handle, const char* name) {
  const auto function = reinterpret_cast<int (*)()>(dlsym(handle, name));
  return function != nullptr ? function() : 0;
}

int number_of_sibling() {
  void* sibling = dlopen("libsibling_plugin.so", RTLD_NOW);
  return sibling != nullptr ? number_from(sibling, "plugin_number") : -only_in_second();
}
#elif PLUGIN == 2
int only_in_second() { return PLUGIN; }
int cuEventCreate() { return PLUGIN; }
#endif
}
