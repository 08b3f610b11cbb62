# Joins page/* and the chart library into one C++ string. Without a LIBRARY, that string is empty.
#   cmake -D LIBRARY=dygraph.min.js -D LICENSE=FILE -D OUTPUT=FILE.cpp -P embed.cmake
cmake_minimum_required(VERSION 3.22)

set(page "")
if(LIBRARY)
  set(folder ${CMAKE_CURRENT_LIST_DIR}/page)
  file(READ ${folder}/page.css style)
  set(script "")
  foreach(name base model verdict ranks lanes timeline holders flame addresses notes main)
    file(READ ${folder}/${name}.js text)
    string(APPEND script "${text}\n")
  endforeach()
  file(READ ${LIBRARY} library)
  string(REGEX REPLACE "//# sourceMappingURL=[^\n]*" "" library "${library}")
  file(READ ${LICENSE} license)
  string(REPLACE "&" "&amp;" license "${license}")
  string(REPLACE "<" "&lt;" license "${license}")
  file(READ ${folder}/page.html page)
  string(CONFIGURE "${page}" page @ONLY)
endif()

file(WRITE ${OUTPUT} "#include \"tools/render/html/html.h\"
std::string_view vramtrace::html::PageTemplate() { return R\"embedded(${page})embedded\"; }
")
