output "name" {
  value = "workspace"
}
