# onnxruntime loads this library, which lies beside burnish's own.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(burnish_onnxruntime MODULE ${sources})
compile_by_folder(burnish_onnxruntime)
target_link_libraries(burnish_onnxruntime PRIVATE burnish)
set_target_properties(burnish_onnxruntime PROPERTIES INSTALL_RPATH $ORIGIN)
# onnxruntime unloads a provider at exit, when the threads of burnish's library may still spin.
target_link_options(burnish_onnxruntime PRIVATE LINKER:--disable-new-dtags LINKER:-z,nodelete)
if(BURNISH_PYTHON)
  set_target_properties(burnish_onnxruntime PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/burnish)
  add_dependencies(burnish_package burnish_onnxruntime)
endif()
install(TARGETS burnish_onnxruntime DESTINATION ${library_folder})
