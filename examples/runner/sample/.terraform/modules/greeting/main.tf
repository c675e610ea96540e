variable "name" {
  type = string
}

output "text" {
  value = "Hello, ${var.name}!"
}
