# STABLE_ABI takes effect only with the last component, which `./dev wheel` asks for.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(burnish_python STABLE_ABI NB_SUPPRESS_WARNINGS
  native/embedding.cpp native/generator.cpp native/gil.cpp native/module.cpp native/options.cpp
  native/preparation.cpp native/refit.cpp native/tensors.cpp native/watches.cpp)
target_link_libraries(burnish_python PRIVATE burnish)

# The build tree holds a package that can be imported where it is, or copied elsewhere.
set(package ${CMAKE_CURRENT_BINARY_DIR}/burnish)
set_target_properties(burnish PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
set_target_properties(burnish_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN)
# An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH, where another release's library may be.
target_link_options(burnish_python PRIVATE LINKER:--disable-new-dtags)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS tensorrt/*.cpp)
nanobind_add_module(burnish_tensorrt STABLE_ABI NB_SUPPRESS_WARNINGS native/gil.cpp ${sources})
compile_by_folder(burnish_tensorrt)
target_link_libraries(burnish_tensorrt PRIVATE burnish burnish_nvinfer)
target_include_directories(burnish_tensorrt PRIVATE . ${PROJECT_SOURCE_DIR}/compat)
target_compile_definitions(burnish_tensorrt PRIVATE BURNISH_NVINFER_8=1)
set_target_properties(burnish_tensorrt PROPERTIES
  OUTPUT_NAME _bindings LIBRARY_OUTPUT_DIRECTORY ${package}/tensorrt
  INSTALL_RPATH "$ORIGIN/..;$ORIGIN/../compat/lib")
target_link_options(burnish_tensorrt PRIVATE LINKER:--disable-new-dtags)

file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/burnish
  burnish/*.py burnish/*.pyi burnish/py.typed)
foreach(file IN LISTS files)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/burnish/${file})
  add_custom_command(OUTPUT ${package}/${file} DEPENDS ${source}
    COMMAND ${CMAKE_COMMAND} -E copy ${source} ${package}/${file})
  list(APPEND copies ${package}/${file})
endforeach()

# A module that is built with a sanitizer cannot be imported by a plain interpreter.
if(NOT BURNISH_SANITIZED)
  set(stub ${package}/tensorrt/_bindings.pyi)
  set(make_stub ${PROJECT_SOURCE_DIR}/tools/make_stub.py)
  add_custom_command(OUTPUT ${stub} DEPENDS burnish_tensorrt ${make_stub} ${copies}
    COMMAND Python::Interpreter -B ${make_stub} ${package})
  if(SKBUILD)
    install(FILES ${stub} DESTINATION burnish/tensorrt)
  endif()
endif()
add_custom_target(burnish_package ALL DEPENDS ${copies} ${stub} burnish_python burnish_tensorrt)
