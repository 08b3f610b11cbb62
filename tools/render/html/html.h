// The report as one file that needs no network.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace vramtrace::html {

struct Report;

// The page without its data. Empty if the build found no chart library.
std::string_view PageTemplate();

// Gives nothing if there is so much data that a browser would be slow to open it.
std::optional<std::string> RenderPage(const Report& report);

}  // namespace vramtrace::html
