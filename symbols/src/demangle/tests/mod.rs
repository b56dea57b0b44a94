mod compilers;
mod hostile;

use super::demangle;

/// Each line is a symbol, a space, and its text.
#[track_caller]
fn assert_texts(lines: &str) {
    for line in lines.trim().lines() {
        let (symbol, text) = line.trim().split_once(' ').unwrap();
        assert_eq!(demangle(symbol), text);
    }
}

#[test]
fn reads_rust_and_cpp_and_leaves_the_rest() {
    assert_texts(
        "_ZN4core3fmt5write17h0123456789abcdefE core::fmt::write
        _ZN4core3fmt5write17h0123456789abcdefE.llvm.123 core::fmt::write
        _RNvCs1234_7mycrate4main mycrate::main
        _ZN5shape4areaEi shape::area(int)
        __ZN5shape4areaEi shape::area(int)
        ___Z4drawv_block_invoke_2 invocation function for block in draw()
        _Znwm@plt operator new(unsigned long)@plt
        _start _start
        i i
        _ZERO _ZERO
        _ZN5cut _ZN5cut",
    );
}

/// These are in users' histories, and `diff` matches functions by name.
#[test]
fn the_spelling_stays() {
    assert_texts(
        "_ZN5shape4areaEi.isra.0.cold shape::area(int) [clone .isra.0] [clone .cold]
        _ZN4PassIiJEE3runEv Pass<int>::run()
        _ZN4PassI1AIiEJEE3runEv Pass<A<int>>::run()
        _Z1fIJEEv1AIJ1BIiEDpT_EE void f<>(A<B<int>>)
        _ZNSt6vectorIiSaIiEED2Ev std::vector<int, std::allocator<int> >::~vector()
        _ZNKSt5arrayIcLm3EE4sizeEv std::array<char, (unsigned long)3>::size() const
        _ZN12_GLOBAL__N_14nameB5cxx11Ev (anonymous namespace)::name[abi:cxx11]()
        _ZNSsC1ERSoRSi std::string::string(std::ostream&, std::basic_istream<char, std::char_traits<char> >&)
        _ZZ1fIiEvvENKUliE0_clEi void f<int>()::{lambda(int)#2}::operator()(int) const
        _ZN1AUt_1fEv A::{unnamed type#1}::f()
        _ZN1BCI11AEi B::A(int)
        _ZN1AlsIiEEvv void A::operator<< <int>()
        _ZNKO1AcvPT_IcEEv A::operator char*<char>() const &&
        _ZThn8_N1A1fEv non-virtual thunk to A::f()
        _ZTW1x TLS wrapper function for x
        _Z1fI1AIFviEFN1n5ErrorEvEEEvv void f<A<void (int), n::Error()> >()
        _Z1fPA2_A3_iPFPFivEvEM1AKFvvEA2_PFvvE f(int (*) [2][3], int (*(*)())(), void (A::*)() const, void (* [2])())
        _Z1fIiEPFvvEv void (*)() f<int>()
        _Z1fIXadL_ZN1A1gEvEELb1ELin1ELDnEEvv void f<&A::g(), true, -1, nullptr>()
        _Z1fIiEDTplcl1gfp_ELi1EET_ decltype (((g)({parm#1}))+(1)) f<int>(int)",
    );
}

#[test]
fn packs_expand_element_by_element() {
    assert_texts(
        "_Z1fIJiRcEEvDpOT_ void f<int, char&>(int&&, char&)
        _Z1fIiJEEvT_DpRKT0_ void f<int>(int)
        _Z1fIJEiEvDpT_T0_ void f<int>(int)
        _Z1fIJicEEvDp1AIJT_DpT_EE void f<int, char>(A<int, int, char>, A<char, int, char>)
        _Z1fIJicEEvDp1AIT_XsZT_EE void f<int, char>(A<int, sizeof...(int, char)>, A<char, sizeof...(int, char)>)
        _Z1fITpTk5SmallJcdEEvDpT_ void f<char, double>(char, double)",
    );
}

/// `llvm-cxxfilt` 19 keeps what the parameter stood for at its first appearance.
#[test]
fn a_substituted_parameter_is_that_of_the_template_where_it_is_used() {
    assert_texts(
        "_Z1gIZ1fIiEvT_E1AEvS1_ void g<void f<int>(int)::A>(void f<int>(int)::A)
        _ZZ1fIiEvT_ENKUlS0_E_clIcEEDaS0_ auto void f<int>(int)::{lambda(auto:1)#1}::operator()<char>(char) const
        _ZZ1fvENKUlTyTniT_T1_E_clIcLi1ElEEDaS_S0_ auto f()::{lambda<typename $T0, int $N1>($T0, auto:3)#1}::operator()<char, 1, long>(char, long) const
        _Z1fIiQ5SmallIT_EEvS0_ void f<int>(int)",
    );
}

#[test]
fn gcc_and_clang_count_substitutions_differently() {
    assert_texts(
        "_Z1kIiE1IIXsr1VIT_EE1xEES1_P1XS4_ I<V<int>::x> k<int>(int, X*, X*)
        _Z1kIiE1IIXsr1VIT_E1xEES2_P1XS6_ I<V<int>::x> k<int>(int, X*, X*)
        _ZN1n1kIiEE1IIXsrNS_1VIT_EE1xEES3_ I<n::V<int>::x> n::k<int>(int)
        _Z1fI1SE1IIXsrNT_1aE1xEES2_ I<S::a::x> f<S>(S)
        _ZN1DCI21BEP1XS2_ D::B(X*, X*)",
    );
    // From clang this is `(X*, X*)`, and from GCC `(X*, X)`.
    assert_texts("_ZN1DCI21BEP1XS1_ _ZN1DCI21BEP1XS1_");
}
