# Builds from a Git repository. docs/manual/install.md shows how to put yours in place of the example.
class Profd < Formula
  desc "Always-on, system-wide CPU profiler"
  homepage "https://example.org/profd"
  license any_of: ["MIT", "Apache-2.0"]
  head "https://example.org/profd.git", using: :git, branch: "main"

  depends_on "rust" => :build
  depends_on macos: :monterey

  def install
    system "cargo", "install", *std_cargo_args(path: "daemon")
    system "cargo", "install", *std_cargo_args(path: "profctl")
    system bin/"profctl", "man", man1
    (man8/"profd.8").write Utils.safe_popen_read(bin/"profd", "--print-man")
    generate_completions_from_executable(bin/"profctl", "completions", base_name: "profctl")
  end

  service do
    run opt_bin/"profd"
    require_root true
    keep_alive true
    process_type :interactive
    error_log_path "/var/log/profd.log"
  end

  test do
    assert_match "valid", shell_output("#{bin}/profd --check-config")
    assert_match "Mach-O", shell_output("#{bin}/profctl inspect --cache-dir #{testpath} #{bin}/profd")
  end
end
