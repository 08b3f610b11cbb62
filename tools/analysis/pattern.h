// The patterns of --range and of suppression files.
#pragma once

#include <string_view>

namespace vramtrace {

// Whether `pattern` occurs in `text` without starting or ending inside a word, so that "step 1" is not found
// in "step 17". `*` stands for any text, and a leading `^` or a final `$` for that end of `text`.
bool Matches(std::string_view pattern, std::string_view text);

}  // namespace vramtrace
