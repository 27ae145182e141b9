cmake_minimum_required(VERSION 3.20)
project(blur_example CXX)

find_program(HLPIPE hlpipe REQUIRED)
find_package(Threads REQUIRED)

# Makes the library NAME from a pipeline. Further arguments go to `hlpipe compile`.
function(add_hlpipe_library name pipeline)
  set(files "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  cmake_path(ABSOLUTE_PATH pipeline)
  file(GLOB description CONFIGURE_DEPENDS "${pipeline}.json")
  add_custom_command(
    OUTPUT "${files}.a" "${files}.h"
    COMMAND "${HLPIPE}" compile "${pipeline}" --emit header,static-library --name ${name} ${ARGN}
    DEPENDS "${pipeline}" ${description} "${HLPIPE}"
    VERBATIM)
  add_library(${name} INTERFACE "${files}.a" "${files}.h")
  target_include_directories(${name} INTERFACE "${CMAKE_CURRENT_BINARY_DIR}")
  target_link_libraries(${name} INTERFACE "${files}.a" Threads::Threads ${CMAKE_DL_LIBS})
endfunction()

add_hlpipe_library(blur ../blur.hlpipe)

add_executable(main main.cpp)
target_compile_features(main PRIVATE cxx_std_11)
target_link_libraries(main PRIVATE blur)
