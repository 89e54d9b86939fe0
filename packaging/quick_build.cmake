# Included in llama.cpp's own project by engine.py, to compile it sooner. It changes no source.
# The benchmark's llama-server is built without this file, and so with upstream's flags.

include(${CMAKE_CURRENT_LIST_DIR}/engine.cmake)

# Compiles a target's sources that match `pattern` with -O`level`, and links them last. Of the copies
# of an inline function the linker keeps the first, which must not be an unoptimised one.
function(draftscope_optimise target level pattern)
    get_target_property(folder ${target} SOURCE_DIR)
    get_target_property(others ${target} SOURCES)
    set(chosen ${others})
    list(FILTER chosen INCLUDE REGEX ${pattern})
    list(FILTER others EXCLUDE REGEX ${pattern})
    set_property(TARGET ${target} PROPERTY SOURCES ${others} ${chosen})
    foreach(source ${chosen})
        cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
        set_source_files_properties(
            ${source} TARGET_DIRECTORY ${target}
            PROPERTIES COMPILE_OPTIONS -O${level} SKIP_PRECOMPILE_HEADERS ON
        )
    endforeach()
endfunction()

function(draftscope_shorten_llama)
    target_precompile_headers(
        llama PRIVATE <algorithm> <array> <cmath> <functional> <map> <memory> <set> <sstream>
        <stdexcept> <string> <unordered_map> <unordered_set> <vector>
    )
    # Draftscope has samplers, grammars and chat templates of its own, and never calls these.
    draftscope_optimise(llama 0 "^llama-(chat|grammar|model-saver|sampler)\\.cpp$")
endfunction()

function(draftscope_shorten_mtmd)
    # One unit for all the architectures. CMake's own unity build would link it first.
    get_target_property(sources mtmd SOURCES)
    set(graphs ${sources})
    list(FILTER graphs INCLUDE REGEX "^models/.*\\.cpp$")
    list(REMOVE_ITEM sources ${graphs})
    list(TRANSFORM graphs REPLACE ".+" "#include \"\\0\"\n")
    string(JOIN "" includes ${graphs})
    file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/mtmd-graphs.cpp CONTENT "${includes}")
    list(APPEND sources ${CMAKE_BINARY_DIR}/mtmd-graphs.cpp)
    set_target_properties(mtmd PROPERTIES SOURCES "${sources}" UNITY_BUILD OFF)

    # mtmd-image.cpp resizes and normalises, and keeps upstream's level. The subcontext copies
    # pixels and fills masks. The rest loads files, describes graphs for ggml, or handles sound.
    draftscope_optimise(mtmd 1 "^mtmd-subcontext\\.cpp$")
    draftscope_optimise(mtmd 0 "(^|/)mtmd(-audio|-graphs?|-helper.*|-model)?\\.cpp$")
    # Draftscope hands over pixels, so no decoder is needed. stb_image must have one.
    target_compile_definitions(mtmd PRIVATE MA_NO_FLAC MA_NO_MP3 MA_NO_WAV STBI_ONLY_PNM)
endfunction()

# Links mtmd with the libraries in DRAFTSCOPE_INSTALLED, so that it can be built without them.
function(draftscope_link_installed)
    get_target_property(linked mtmd LINK_LIBRARIES)
    list(REMOVE_ITEM linked llama ggml)
    foreach(name llama ggml ggml-base)
        set(file ${name}${CMAKE_SHARED_LIBRARY_SUFFIX})
        find_file(
            installed_${name} NAMES lib${file} ${file} PATHS ${DRAFTSCOPE_INSTALLED}
            NO_DEFAULT_PATH REQUIRED
        )
        list(APPEND linked ${installed_${name}})
    endforeach()
    set_property(TARGET mtmd PROPERTY LINK_LIBRARIES ${linked})
    target_include_directories(mtmd PRIVATE include ggml/include)
endfunction()

if(NOT MSVC)
    cmake_language(DEFER CALL draftscope_shorten_llama)
    cmake_language(DEFER CALL draftscope_shorten_mtmd)
endif()
if(DRAFTSCOPE_INSTALLED)
    cmake_language(DEFER CALL draftscope_link_installed)
endif()
