# What stands in for TensorRT's C++ interface, and for CUDA's runtime where there is no GPU. It all
# lies in a folder that no compiler or loader searches unless told to.
if(BURNISH_PYTHON)
  set(built ${PROJECT_BINARY_DIR}/python/burnish/compat)
else()
  set(built ${PROJECT_BINARY_DIR}/compat)
endif()
if(SKBUILD)
  set(installed burnish/compat)
  set(to_library ../..)
else()
  set(installed ${CMAKE_INSTALL_LIBDIR}/burnish/compat)
  set(to_library ../../..)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS nvinfer/*.cpp)
add_library(burnish_nvinfer SHARED ${sources})
compile_by_folder(burnish_nvinfer)
target_link_libraries(burnish_nvinfer PRIVATE burnish)
target_include_directories(burnish_nvinfer PRIVATE .)
target_compile_definitions(burnish_nvinfer PRIVATE BURNISH_NVINFER_8=1)
target_include_directories(burnish_nvinfer PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${installed}/include>)
set_target_properties(burnish_nvinfer PROPERTIES
  EXPORT_NAME nvinfer LIBRARY_OUTPUT_DIRECTORY ${built}/lib INSTALL_RPATH $ORIGIN/${to_library})

# Linker scripts, since a wheel holds no links. A program then needs only our library's own name, so
# the loader can never confuse it with NVIDIA's.
foreach(name nvinfer nvinfer_plugin nvonnxparser)
  file(CONFIGURE OUTPUT ${built}/lib/lib${name}.so CONTENT "INPUT(libburnish_nvinfer.so)\n")
  install(FILES ${built}/lib/lib${name}.so DESTINATION ${installed}/lib)
endforeach()

file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} include/*.h api8/*.h)
foreach(header IN LISTS headers)
  configure_file(${header} ${built}/${header} COPYONLY)
endforeach()

add_library(burnish_host_cudart SHARED host_cudart.cpp)
# Its calls to itself must not reach NVIDIA's, which PyTorch makes global.
target_link_options(burnish_host_cudart PRIVATE LINKER:-Bsymbolic)
set_target_properties(burnish_host_cudart PROPERTIES
  OUTPUT_NAME cudart LIBRARY_OUTPUT_DIRECTORY ${built}/host)

install(TARGETS burnish_nvinfer EXPORT burnish DESTINATION ${installed}/lib)
install(TARGETS burnish_host_cudart DESTINATION ${installed}/host)
install(DIRECTORY include api8 DESTINATION ${installed})
