#pragma once

namespace vramtrace {

// dlsym as it is without the shim. Any call of it clears a pending dlerror.
void* RealDlsym(void* handle, const char* name);

}  // namespace vramtrace
