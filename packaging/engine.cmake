# Included in llama.cpp's own project by quick_build.cmake and build_peer.py. It changes no source.

function(draftscope_adjust)
    if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
        # GCC 12 thinks that _tile_loadconfig reads 8 of its 64 bytes, and drops the stores to the
        # rest. The first AMX instruction on a Xeon is then illegal.
        set_source_files_properties(
            ggml/src/ggml-cpu/amx/mmq.cpp DIRECTORY ggml/src
            PROPERTIES COMPILE_OPTIONS "-fno-tree-dse;-fno-dse"
        )
    endif()
    if(TARGET ggml-cuda AND UNIX)
        # The toolkit may lie where the system's loader does not look. Its stubs stay out of this.
        foreach(library cudart cublas)
            get_filename_component(folder "${CUDA_${library}_LIBRARY}" DIRECTORY)
            set_property(TARGET ggml-cuda APPEND PROPERTY INSTALL_RPATH "${folder}")
        endforeach()
    endif()
    if(MINGW)
        # The kernels plug into two functions that ggml does not mark for export.
        get_directory_property(targets DIRECTORY ggml/src BUILDSYSTEM_TARGETS)
        list(FILTER targets INCLUDE REGEX "^ggml-cpu")
        list(FILTER targets EXCLUDE REGEX "-feats$")
        foreach(target ${targets})
            target_link_options(${target} PRIVATE -Wl,--export-all-symbols)
        endforeach()
    endif()
endfunction()

if(MINGW)
    # GCC cannot align Windows's stack for the AVX registers that it spills (its bug 54412).
    add_compile_options(-Wa,-muse-unaligned-vector-move)
    add_link_options(-s)
    # Older headers, such as Debian 12's, have only the PROCESS_ constants, whose values are the same.
    include(CheckSymbolExists)
    check_symbol_exists(THREAD_POWER_THROTTLING_CURRENT_VERSION windows.h HAS_THREAD_THROTTLING)
    if(NOT HAS_THREAD_THROTTLING)
        foreach(name STATE CURRENT_VERSION EXECUTION_SPEED)
            add_compile_definitions(THREAD_POWER_THROTTLING_${name}=PROCESS_POWER_THROTTLING_${name})
        endforeach()
    endif()
endif()
cmake_language(DEFER CALL draftscope_adjust)
