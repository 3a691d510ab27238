cmake_minimum_required(VERSION 3.18)
project(chaoskit_faults C)

set(CMAKE_C_STANDARD 11)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Werror)
find_package(Threads REQUIRED)
link_libraries(Threads::Threads)

set(DECODING common/calls.c common/decode.c common/locate.c common/shared.c common/space.c)
add_executable(chaoskit-supervisor ${DECODING} common/effect.c common/rules.c common/peer_other.c
  supervisor/control.c supervisor/process_tree.c supervisor/filter.c supervisor/injection.c supervisor/stores.c supervisor/outside.c supervisor/proxy.c supervisor/registers.c supervisor/service.c supervisor/shorten.c supervisor/main.c supervisor/trace_file.c
  supervisor/tracer.c supervisor/usage.c)
add_executable(chaoskit-guard ${DECODING} common/peer_other.c common/client.c guard/main.c)
add_library(chaoskit-preload MODULE ${DECODING} common/effect.c common/rules.c preload/peer_self.c common/client.c
  preload/composites.c preload/inheritance.c preload/intercept.c preload/shortcut.c preload/wrappers.c)
target_compile_options(chaoskit-preload PRIVATE -fvisibility=hidden -ftls-model=initial-exec -fexceptions)
# The library is loaded into programs that have no ASan runtime. Its decoding is the supervisor's too.
option(SANITIZE "Build with ASan and UBSan, for the tests" OFF)
if(SANITIZE)
  foreach(target chaoskit-supervisor chaoskit-guard chaoskit-preload)
    set(sanitizers -fsanitize=$<IF:$<STREQUAL:${target},chaoskit-preload>,undefined,address$<COMMA>undefined>)
    target_compile_options(${target} PRIVATE ${sanitizers} -fno-sanitize-recover=all -O1 -g)
    target_link_options(${target} PRIVATE ${sanitizers})
  endforeach()
endif()
add_library(chaoskit-stack MODULE stack/stack.c)
target_link_libraries(chaoskit-preload ${CMAKE_DL_LIBS})
target_link_libraries(chaoskit-stack ${CMAKE_DL_LIBS})
install(TARGETS chaoskit-supervisor chaoskit-guard chaoskit-preload chaoskit-stack DESTINATION chaoskit/interpose/native)
